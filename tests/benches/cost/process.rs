//! An operator as a process of its own: this program again, with other arguments.
//!
//! It prints a line at its first hook call, and answers each line of input with its number of calls.

use std::{
    fmt, fs,
    path::Path,
    process::Stdio,
    str::FromStr,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use reconciler_tests::client_from;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines, stdin},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::{bare, by_hand, item::Work, library};

const FIRST_CALL: &str = "first call";
/// The unit of times in `/proc`, which Linux keeps fixed.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Library,
    ByHand,
    Bare,
}

impl Contender {
    pub const ALL: [Self; 3] = [Self::Library, Self::ByHand, Self::Bare];
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Library => "library",
            Self::ByHand => "by-hand",
            Self::Bare => "bare",
        })
    }
}

impl FromStr for Contender {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|one| one.to_string() == name)
            .context("the operators are library, by-hand and bare")
    }
}

pub async fn serve_if_asked() -> Option<Result<()>> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, verb, contender, kubeconfig, hook_millis] = arguments.as_slice() else { return None };
    if verb != "serve" {
        return None;
    }
    Some(serve(contender, kubeconfig, hook_millis).await)
}

async fn serve(contender: &str, kubeconfig: &str, hook_millis: &str) -> Result<()> {
    let work = Arc::new(Work { takes: Duration::from_millis(hook_millis.parse()?), ..Default::default() });
    let client = client_from(Path::new(kubeconfig)).await;
    let operator = match contender.parse()? {
        Contender::Library => tokio::spawn(library::run(client, work.clone())),
        Contender::ByHand => tokio::spawn(by_hand::run(client, work.clone())),
        Contender::Bare => tokio::spawn(bare::run(client, work.clone())),
    };
    let (mut operator, mut questions) = (operator, BufReader::new(stdin()).lines());
    loop {
        tokio::select! {
            ended = &mut operator => return ended?,
            () = work.first_call.notified() => println!("{FIRST_CALL}"),
            question = questions.next_line() => match question? {
                Some(_) => println!("{}", work.calls.load(Ordering::Relaxed)),
                None => return Ok(()),
            },
        }
    }
}

pub struct Operator {
    child: Child,
    questions: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Operator {
    pub fn start(contender: Contender, kubeconfig: &Path, hook_takes: Duration) -> Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["serve", &contender.to_string()])
            .arg(kubeconfig)
            .arg(hook_takes.as_millis().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (questions, answers) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        Ok(Self { child, questions, answers: BufReader::new(answers).lines() })
    }

    /// It comes as soon as the cache is synced. Call this before `calls`.
    pub async fn first_call(&mut self) -> Result<()> {
        self.answer().await.map(drop)
    }

    pub async fn calls(&mut self) -> Result<u64> {
        self.questions.write_all(b"\n").await?;
        loop {
            let answer = self.answer().await?;
            if answer != FIRST_CALL {
                return Ok(answer.parse()?);
            }
        }
    }

    pub fn cpu(&self) -> Result<Duration> {
        cpu_of(self.id()?)
    }

    pub fn peak_kib(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()?))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        Ok(peak.context("no VmHWM")?.parse()?)
    }

    pub async fn kill(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }

    async fn answer(&mut self) -> Result<String> {
        self.answers.next_line().await?.context("the operator has ended")
    }

    fn id(&self) -> Result<u32> {
        self.child.id().context("the operator has ended")
    }
}

/// User and system time of all threads of a process so far.
pub fn cpu_of(process: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
    Ok(TICK * ticks.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}

//! An operator as a process of its own: this program again, with other arguments.
//!
//! It prints a line at its first hook call, and answers each empty line of input with its number of calls.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anyhow::{Context, Error, Result};
use clap::ValueEnum;
use reconciler_tests::client_from;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines, stdin},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::{
    plan::{Side, Workload},
    real, trivial,
    work::Work,
};

const FIRST_CALL: &str = "first call";
const RESYNC: &str = "resync";

pub async fn serve_if_asked() -> Option<Result<()>> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, verb, workload, side, kubeconfig, hook_millis] = arguments.as_slice() else { return None };
    if verb != "serve" {
        return None;
    }
    Some(serve(workload, side, kubeconfig, hook_millis).await)
}

async fn serve(workload: &str, side: &str, kubeconfig: &str, hook_millis: &str) -> Result<()> {
    let work = Arc::new(Work { takes: Duration::from_millis(hook_millis.parse()?), ..Default::default() });
    let client = client_from(Path::new(kubeconfig)).await;
    let side = Side::from_str(side, false).map_err(Error::msg)?;
    let mut operator = match Workload::from_str(workload, false).map_err(Error::msg)? {
        Workload::Real => real::spawn(side, client, work.clone()),
        Workload::Trivial => trivial::spawn(side, client, work.clone()),
    };
    let mut orders = BufReader::new(stdin()).lines();
    loop {
        tokio::select! {
            ended = &mut operator => return ended?,
            () = work.first_call.notified() => println!("{FIRST_CALL}"),
            order = orders.next_line() => match order?.as_deref() {
                Some(RESYNC) => work.resync.notify_one(),
                Some(_) => println!("{}", work.calls.load(Ordering::Relaxed)),
                None => return Ok(()),
            },
        }
    }
}

/// Of a process, up to now.
#[derive(Clone, Copy)]
pub struct Memory {
    pub peak_kib: u64,
    /// The peak without the pages of the program and its libraries.
    pub anonymous_kib: u64,
}

/// Which operator to start, and on which cluster.
pub struct Recipe {
    pub program: PathBuf,
    pub workload: Workload,
    pub side: Side,
    pub kubeconfig: PathBuf,
}

pub struct Operator {
    child: Child,
    orders: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Operator {
    pub fn start(recipe: &Recipe, hook_takes: Duration) -> Result<Self> {
        let Recipe { program, workload, side, kubeconfig } = recipe;
        let mut child = Command::new(program)
            .args(["serve", &workload.to_string(), &side.to_string()])
            .arg(kubeconfig)
            .arg(hook_takes.as_millis().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (orders, answers) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        Ok(Self { child, orders, answers: BufReader::new(answers).lines() })
    }

    /// It comes as soon as the cache is synced. Call this before `calls`.
    pub async fn first_call(&mut self) -> Result<()> {
        self.answer().await.map(drop)
    }

    pub async fn calls(&mut self) -> Result<u64> {
        self.orders.write_all(b"\n").await?;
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

    pub async fn resync(&mut self) -> Result<()> {
        Ok(self.orders.write_all(format!("{RESYNC}\n").as_bytes()).await?)
    }

    pub fn memory(&self) -> Result<Memory> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()?))?;
        let kib = |field: &str| {
            let size = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
            anyhow::Ok(size.with_context(|| format!("no {field} in /proc"))?.parse::<u64>()?)
        };
        let peak_kib = kib("VmHWM:")?;
        Ok(Memory { peak_kib, anonymous_kib: peak_kib.saturating_sub(kib("RssFile:")?) })
    }

    pub async fn kill(&mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }

    async fn answer(&mut self) -> Result<String> {
        self.answers.next_line().await?.context("the operator has ended")
    }

    fn id(&self) -> Result<u32> {
        self.child.id().context("the operator has ended")
    }
}

/// How long the threads of a process have run. Neither tokio nor Go ends one that has done much.
pub fn cpu_of(process: u32) -> Result<Duration> {
    let mut nanos = 0;
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        match fs::read_to_string(thread?.path().join("schedstat")) {
            Ok(times) => nanos += times.split(' ').next().unwrap_or_default().parse::<u64>()?,
            Err(error) => eprintln!("  a thread's CPU time is left out: {error}"),
        }
    }
    anyhow::ensure!(nanos > 0, "/proc does not tell the CPU time of process {process}");
    Ok(Duration::from_nanos(nanos))
}

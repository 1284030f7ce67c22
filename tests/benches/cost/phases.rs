//! One operator through all phases, on a control plane of its own.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, ResourceExt,
    api::Patch,
    runtime::{WatchStreamExt, watcher},
};
use reconciler_tests::{PrivatePlane, World};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    item::{Item, ItemSpec},
    process::{Contender, Operator, cpu_of},
};

/// How many requests the driver has in flight.
const PRESSURE: usize = 16;
/// No hook call for this long means that a phase has ended.
const QUIET: Duration = Duration::from_millis(1500);
const STUCK: Duration = Duration::from_secs(300);

pub struct Phase {
    pub name: &'static str,
    pub took: Duration,
    pub cpu: Duration,
    /// The API server's, which includes its work for the driver.
    pub server_cpu: Duration,
    /// Of the operator's process, up to the end of the phase.
    pub peak_kib: u64,
    pub calls: u64,
    /// About single objects, so without lists and watches.
    pub requests: u64,
    pub refused: u64,
}

pub struct Run {
    pub phases: Vec<Phase>,
    /// Before the first object.
    pub idle_kib: u64,
    /// From the synced cache to the stored status of an object that is changed just then.
    pub fresh_change: Duration,
}

impl Run {
    pub fn peak_kib(&self) -> u64 {
        self.phases.iter().map(|phase| phase.peak_kib).max().unwrap_or_default()
    }
}

pub async fn run(contender: Contender, objects: usize) -> Result<Run> {
    let plane = PrivatePlane::start(&["--audit", "--no-gc"]).await;
    let world = World::real(&plane.kubeconfig()).await;
    world.install::<Item>().await;
    let (api, kubeconfig) = (world.api::<Item>(), plane.operator_kubeconfig());
    let (tally, mut seen) = watch::channel(Tally::default());
    let _observer = tokio::task::JoinSet::from_iter([observe(api.clone(), tally)]);
    let mut meter = Meter {
        server: plane.api_server_id(),
        audit: BufReader::new(File::open(plane.audit_log())?),
        phases: Vec::new(),
    };
    let name = |index: usize| format!("item-{index:06}");
    let revise = async |index, revision: i64| {
        api.patch(&name(index), &Default::default(), &Patch::Merge(json!({"spec": {"revision": revision}})))
            .await
    };

    let mut operator = Operator::start(contender, &kubeconfig, Duration::ZERO)?;
    sleep(QUIET).await;
    let idle_kib = operator.peak_kib()?;
    let spec = ItemSpec { revision: 1, payload: "x".repeat(1024) };
    let create = async |_: &mut Operator| {
        for_all(objects, async |index| {
            api.create(&Default::default(), &Item::new(&name(index), spec.clone())).await
        })
        .await?;
        until(&mut seen, |tally| tally.at(1) == objects).await
    };
    meter.measure("create", &mut operator, create).await?;
    operator.kill().await?;

    let mut operator = Operator::start(contender, &kubeconfig, Duration::ZERO)?;
    let restart = async |operator: &mut Operator| {
        while operator.calls().await? < objects as u64 {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    meter.measure("restart", &mut operator, restart).await?;
    let update = async |_: &mut Operator| {
        for_all(objects, async |index| revise(index, 2).await).await?;
        until(&mut seen, |tally| tally.at(2) == objects).await
    };
    meter.measure("update", &mut operator, update).await?;
    operator.kill().await?;

    let mut slow = Operator::start(contender, &kubeconfig, Duration::from_millis(10))?;
    slow.first_call().await?;
    let synced = Instant::now();
    revise(objects - 1, 3).await?;
    until(&mut seen, |tally| tally.at(3) == 1).await?;
    let fresh_change = synced.elapsed();
    slow.kill().await?;

    let mut operator = Operator::start(contender, &kubeconfig, Duration::ZERO)?;
    operator.first_call().await?;
    settle(&mut operator).await?;
    meter.count_requests()?;
    let delete = async |_: &mut Operator| {
        for_all(objects, async |index| api.delete(&name(index), &Default::default()).await).await?;
        until(&mut seen, |tally| tally.generations.is_empty()).await
    };
    meter.measure("delete", &mut operator, delete).await?;
    Ok(Run { phases: meter.phases, idle_kib, fresh_change })
}

async fn for_all<T>(objects: usize, send: impl AsyncFn(usize) -> kube::Result<T>) -> kube::Result<()> {
    stream::iter(0..objects)
        .map(|index| send(index))
        .buffer_unordered(PRESSURE)
        .try_for_each(async |_| Ok(()))
        .await
}

/// Waits until no more hooks are called, and returns their number.
async fn settle(operator: &mut Operator) -> Result<u64> {
    loop {
        let before = operator.calls().await?;
        sleep(QUIET).await;
        if operator.calls().await? == before {
            return Ok(before);
        }
    }
}

struct Meter {
    server: u32,
    audit: BufReader<File>,
    phases: Vec<Phase>,
}

impl Meter {
    async fn measure(
        &mut self,
        name: &'static str,
        operator: &mut Operator,
        phase: impl AsyncFnOnce(&mut Operator) -> Result<()>,
    ) -> Result<()> {
        let server_cpu = cpu_of(self.server)?;
        let (started, cpu, calls) = (Instant::now(), operator.cpu()?, operator.calls().await?);
        phase(operator).await.with_context(|| format!("in the phase {name}"))?;
        let (took, server_cpu) = (started.elapsed(), cpu_of(self.server)? - server_cpu);
        let calls = settle(operator).await? - calls;
        let (requests, refused) = self.count_requests()?;
        let (cpu, peak_kib) = (operator.cpu()? - cpu, operator.peak_kib()?);
        eprintln!("  {name}: {took:.1?}, {cpu:.1?} of CPU, {peak_kib} KiB at the peak");
        self.phases.push(Phase { name, took, cpu, server_cpu, peak_kib, calls, requests, refused });
        Ok(())
    }

    /// All that the server has logged since the last call, and how many of them it refused.
    fn count_requests(&mut self) -> Result<(u64, u64)> {
        let (mut requests, mut refused) = (0, 0);
        for line in (&mut self.audit).lines() {
            let entry: Value = serde_json::from_str(&line?)?;
            if entry["objectRef"]["name"].is_string() {
                requests += 1;
                refused += u64::from(entry["responseStatus"]["code"].as_u64().is_none_or(|code| code >= 400));
            }
        }
        Ok((requests, refused))
    }
}

/// The observed generation of each object.
#[derive(Default)]
struct Tally {
    generations: BTreeMap<String, i64>,
    counts: BTreeMap<i64, usize>,
}

impl Tally {
    fn at(&self, generation: i64) -> usize {
        self.counts.get(&generation).copied().unwrap_or_default()
    }

    fn set(&mut self, item: &Item, exists: bool) {
        if let Some(old) = self.generations.remove(&item.name_any()) {
            *self.counts.entry(old).or_default() -= 1;
        }
        if exists {
            let generation =
                item.status.as_ref().and_then(|status| status.observed_generation).unwrap_or_default();
            self.generations.insert(item.name_any(), generation);
            *self.counts.entry(generation).or_default() += 1;
        }
    }
}

async fn observe(api: Api<Item>, tally: watch::Sender<Tally>) {
    let mut events = watcher(api, watcher::Config::default()).default_backoff().boxed();
    let mut listed = Tally::default();
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Apply(item)) => tally.send_modify(|tally| tally.set(&item, true)),
            Ok(watcher::Event::Delete(item)) => tally.send_modify(|tally| tally.set(&item, false)),
            Ok(watcher::Event::Init) => listed = Tally::default(),
            Ok(watcher::Event::InitApply(item)) => listed.set(&item, true),
            Ok(watcher::Event::InitDone) => drop(tally.send_replace(std::mem::take(&mut listed))),
            Err(error) => eprintln!("  the driver's watch: {error}"),
        }
    }
}

async fn until(seen: &mut watch::Receiver<Tally>, holds: impl Fn(&Tally) -> bool) -> Result<()> {
    while !holds(&seen.borrow_and_update()) {
        timeout(STUCK, seen.changed()).await.context("the operator makes no progress")??;
    }
    Ok(())
}

//! One operator through all phases, on a control plane of its own.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use reconciler_tests::{PrivatePlane, World};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    item::{Item, ItemSpec},
    process::{Contender, Operator},
    server::{Load, Server},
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
    /// Of the operator's process, up to the end of the phase.
    pub peak_kib: u64,
    pub calls: u64,
    pub server: Load,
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
    let mut meter = Meter { server: Server::new(&plane, api.clone().into_client())?, phases: Vec::new() };
    let name = |index: usize| format!("item-{index:06}");
    // A manager of its own, as a user would be. Sharing the nameless one with an operator would spare that
    // operator an entry in `managedFields`, and the server a seventh of its work.
    let field_manager = Some("driver".to_owned());
    let post_params = PostParams { field_manager: field_manager.clone(), ..Default::default() };
    let patch_params = PatchParams { field_manager, ..Default::default() };
    let revise = async |index, revision: i64| {
        api.patch(&name(index), &patch_params, &Patch::Merge(json!({"spec": {"revision": revision}}))).await
    };

    let mut operator = Operator::start(contender, &kubeconfig, Duration::ZERO)?;
    sleep(QUIET).await;
    let idle_kib = operator.peak_kib()?;
    let spec = ItemSpec { revision: 1, payload: "x".repeat(1024) };
    let start = meter.start(Some(&mut operator)).await?;
    for_all(objects, async |index| api.create(&post_params, &Item::new(&name(index), spec.clone())).await)
        .await?;
    until(&mut seen, |tally| tally.at(1) == objects).await?;
    meter.finish("create", start, &mut operator).await?;
    operator.kill().await?;

    let start = meter.start(None).await?;
    let mut operator = Operator::start(contender, &kubeconfig, Duration::ZERO)?;
    while operator.calls().await? < objects as u64 {
        sleep(Duration::from_millis(10)).await;
    }
    meter.finish("restart", start, &mut operator).await?;

    let start = meter.start(Some(&mut operator)).await?;
    for_all(objects, async |index| revise(index, 2).await).await?;
    until(&mut seen, |tally| tally.at(2) == objects).await?;
    meter.finish("update", start, &mut operator).await?;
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
    let start = meter.start(Some(&mut operator)).await?;
    for_all(objects, async |index| api.delete(&name(index), &Default::default()).await).await?;
    until(&mut seen, |tally| tally.generations.is_empty()).await?;
    meter.finish("delete", start, &mut operator).await?;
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
    server: Server,
    phases: Vec<Phase>,
}

/// The readings as a phase begins.
struct Start {
    at: Instant,
    cpu: Duration,
    calls: u64,
    server: Load,
}

impl Meter {
    /// `None` if starting the operator is part of the phase.
    async fn start(&mut self, operator: Option<&mut Operator>) -> Result<Start> {
        let server = self.server.load().await?;
        let (cpu, calls) = match operator {
            Some(operator) => (operator.cpu()?, operator.calls().await?),
            None => (Duration::ZERO, 0),
        };
        Ok(Start { at: Instant::now(), cpu, calls, server })
    }

    async fn finish(&mut self, name: &'static str, start: Start, operator: &mut Operator) -> Result<()> {
        let took = start.at.elapsed();
        let calls = settle(operator).await? - start.calls;
        let server = self.server.load().await?.since(start.server);
        let (cpu, peak_kib) = (operator.cpu()? - start.cpu, operator.peak_kib()?);
        eprintln!("  {name}: {took:.1?}, {cpu:.1?} of CPU, {peak_kib} KiB at the peak");
        self.phases.push(Phase { name, took, cpu, peak_kib, calls, server });
        Ok(())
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

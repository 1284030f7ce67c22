//! One operator on a control plane of its own, and what each phase costs it.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    CustomResourceExt,
    api::{PatchParams, PostParams},
};
use reconciler_tests::{PrivatePlane, World};
use tokio::time::{Instant, sleep};

use crate::{
    plan::{Phase, Plan, Side, Workload},
    process::{Memory, Operator, Recipe},
    server::{Load, Server},
};

/// How many requests the driver has in flight.
const PRESSURE: usize = 16;
/// No hook call and no request for this long means that a phase has ended.
const QUIET: Duration = Duration::from_millis(1500);
const POLL: Duration = Duration::from_millis(50);
/// A manager of its own, as a user would be. Sharing the nameless one with an operator would spare that operator an
/// entry in `managedFields`, and the server a seventh of its work.
const DRIVER: &str = "driver";

pub struct Cost {
    pub phase: Phase,
    pub took: Duration,
    pub cpu: Duration,
    pub memory: Memory,
    pub calls: u64,
    pub server: Load,
}

pub struct Run {
    pub costs: Vec<Cost>,
    /// Before the first object.
    pub idle: Memory,
    /// From the synced cache to the stored status of an object that is changed just then.
    pub overtaking: Duration,
}

impl Run {
    pub fn sum(&self, figure: &dyn Fn(&Cost) -> f64) -> f64 {
        self.costs.iter().map(figure).sum()
    }

    pub fn most(&self, kib: fn(&Memory) -> u64) -> f64 {
        self.costs.iter().map(|cost| kib(&cost.memory)).max().unwrap_or_default() as f64
    }
}

pub struct Stage {
    pub world: World,
    pub operator: Operator,
    pub run: Run,
    recipe: Recipe,
    objects: usize,
    server: Server,
    _plane: PrivatePlane,
}

/// The readings as a phase begins.
pub struct Start {
    at: Instant,
    cpu: Duration,
    calls: u64,
    server: Load,
}

impl Stage {
    pub async fn new<K: CustomResourceExt>(workload: Workload, side: Side, plan: &Plan) -> Result<Self> {
        let plane = PrivatePlane::start(&["--audit", "--no-gc"]).await;
        let world = World::real(&plane.kubeconfig()).await;
        world.install::<K>().await;
        let server = Server::new(&plane, world.client.clone())?;
        let recipe =
            Recipe { program: plan.program()?, workload, side, kubeconfig: plane.operator_kubeconfig() };
        let operator = Operator::start(&recipe, Duration::ZERO)?;
        sleep(QUIET).await;
        let run = Run { costs: Vec::new(), idle: operator.memory()?, overtaking: Duration::ZERO };
        Ok(Self { world, operator, run, recipe, objects: plan.objects.get(), server, _plane: plane })
    }

    pub async fn start(&mut self) -> Result<Start> {
        let server = self.server.load().await?;
        Ok(Start {
            at: Instant::now(),
            cpu: self.operator.cpu()?,
            calls: self.operator.calls().await?,
            server,
        })
    }

    /// The time ends now. All else is counted until the operator has come to rest.
    pub async fn finish(&mut self, phase: Phase, start: Start) -> Result<()> {
        let took = start.at.elapsed();
        self.finish_after(took, phase, start).await
    }

    pub async fn finish_after(&mut self, took: Duration, phase: Phase, start: Start) -> Result<()> {
        let calls = self.settle().await? - start.calls;
        let server = self.server.load().await?.since(start.server);
        let (cpu, memory) = (self.operator.cpu()?.saturating_sub(start.cpu), self.operator.memory()?);
        eprintln!(
            "  {phase}: {took:.1?}, {} requests, {cpu:.1?} of CPU and {:.1?} of the server's, {} KiB at the peak",
            server.requests, server.cpu, memory.peak_kib
        );
        self.run.costs.push(Cost { phase, took, cpu, memory, calls, server });
        Ok(())
    }

    pub async fn resync(&mut self) -> Result<()> {
        let start = self.start().await?;
        self.operator.resync().await?;
        self.sweep(Phase::Resync, start).await
    }

    pub async fn restart(&mut self) -> Result<()> {
        let start = Start { cpu: Duration::ZERO, calls: 0, ..self.start().await? };
        self.replace_operator(Duration::ZERO).await?;
        self.sweep(Phase::Restart, start).await
    }

    pub async fn replace_operator(&mut self, hook_takes: Duration) -> Result<()> {
        self.operator.kill().await?;
        self.operator = Operator::start(&self.recipe, hook_takes)?;
        Ok(())
    }

    /// Waits until no more hooks are called and no more requests sent, and returns the number of calls.
    pub async fn settle(&mut self) -> Result<u64> {
        let mut before = None;
        loop {
            let now = (self.operator.calls().await?, self.server.requests()?);
            if before.replace(now) == Some(now) {
                return Ok(now.0);
            }
            sleep(QUIET).await;
        }
    }

    async fn sweep(&mut self, phase: Phase, start: Start) -> Result<()> {
        while self.operator.calls().await? < start.calls + self.objects as u64 {
            sleep(POLL).await;
        }
        self.finish(phase, start).await
    }
}

pub async fn for_all<T>(count: usize, send: impl AsyncFn(usize) -> kube::Result<T>) -> kube::Result<()> {
    stream::iter(0..count)
        .map(|index| send(index))
        .buffer_unordered(PRESSURE)
        .try_for_each(async |_| Ok(()))
        .await
}

pub fn post_params() -> PostParams {
    PostParams { field_manager: Some(DRIVER.into()), ..Default::default() }
}

pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(DRIVER.into()), ..Default::default() }
}

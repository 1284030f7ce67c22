//! One run: the scenario's steps under one schedule, on a runtime of its own.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use futures::future::{FutureExt, LocalBoxFuture, pending};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Client;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Explorer, Process, Step,
    schedule::{Point, Schedule},
    stage::Stage,
    subject::{Address, Subject},
    timeline::{Timeline, brief},
};
use crate::{error::Error, failures::Panicked, outcome::describe, testing::Cluster};

/// From the Unix epoch to 2025-01-01, as on the embedded cluster.
const START: SignedDuration = SignedDuration::from_secs(1_735_689_600);
/// From a crash to the next start, and from the first start to the first step.
const DOWNTIME: Duration = Duration::from_secs(1);
/// Longer than the default backoff ever gets, and shorter than the default resync, which would hide a
/// missed wake-up.
const MIN_PATIENCE: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(super) struct Run {
    pub(super) points: Vec<Point>,
    pub(super) problem: Option<String>,
    /// Empty unless it was asked for.
    pub(super) timeline: String,
}

impl<W: Send + Sync + 'static> Explorer<W> {
    /// Blocks, so it needs a thread that is outside any runtime.
    pub(super) fn run(&self, schedule: &Schedule, record: bool) -> Run {
        let run = catch_unwind(AssertUnwindSafe(|| {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime =
                builder.enable_time().start_paused(true).build().map_err(|error| error.to_string())?;
            Ok(runtime.block_on(async { Director::new(self, schedule, record).direct().await }))
        }));
        run.unwrap_or_else(|payload| Err(format!("the set-up {}", Panicked::new(&*payload))))
            .unwrap_or_else(|problem| Run { problem: Some(problem), ..Run::default() })
    }
}

struct Director<'a, W> {
    explorer: &'a Explorer<W>,
    stage: Arc<Stage>,
    world: Arc<W>,
    server: Client,
    watches: Client,
    /// The running operator, and the number of its life.
    operator: Option<(LocalBoxFuture<'static, Result<(), Error>>, u64)>,
}

impl<'a, W: Send + Sync + 'static> Director<'a, W> {
    fn new(explorer: &'a Explorer<W>, schedule: &Schedule, record: bool) -> Self {
        let (cluster, world) = (Cluster::new(), Arc::new((explorer.world)()));
        explorer.crds.iter().for_each(|crd| cluster.register(crd.clone()));
        let always = {
            let (invariants, cluster, world) = (explorer.always.clone(), cluster.clone(), world.clone());
            Box::new(move || invariants.check(&cluster, &world))
        };
        let server = cluster.client();
        let stage = Arc::new(Stage::new(cluster, schedule, explorer.quiet / 2, always, record));
        Self { explorer, watches: stage.watches.wrap(server.clone()), server, stage, world, operator: None }
    }

    async fn direct(mut self) -> Run {
        let played = AssertUnwindSafe(self.play()).catch_unwind().await;
        let played =
            played.unwrap_or_else(|payload| Err(format!("the scenario {}", Panicked::new(&*payload))));
        let state = &mut *self.stage.state();
        let unreached = state.due.last().map(|strike| {
            let calls = state.points.len();
            format!("{strike} never struck: it does not fit that call, or is past the run's {calls} calls")
        });
        let problem = state.problem.take().or(played.err()).or(unreached);
        if let Some(problem) = &problem {
            self.stage.say(state, "PROBLEM", || problem.clone());
        }
        // What the operator's destructors may still call is no part of the run.
        state.life += 1;
        let timeline = state.timeline.as_ref().map(Timeline::render).unwrap_or_default();
        Run { points: std::mem::take(&mut state.points), problem, timeline }
    }

    async fn play(&mut self) -> Result<(), String> {
        let steps = &self.explorer.steps;
        let given = steps.iter().take_while(|step| matches!(step, Step::Create { fits: None, .. })).count();
        for step in &steps[..given] {
            self.act(step).await?;
        }
        // Without a fault, the first object arrives by the watch; after one at start-up, by the list.
        self.run_until(Instant::now() + DOWNTIME).await?;
        for step in &steps[given..] {
            if self.act(step).await? {
                self.settle().await?;
            }
        }
        let addresses: Vec<_> = self.stage.state().subjects.iter().map(|it| it.address.clone()).collect();
        if addresses.is_empty() {
            return Err("the scenario has no object: call `create`".into());
        }
        for address in addresses {
            if address.read(&self.stage.cluster, |_| ()).is_some() && self.act(&Step::Delete(address)).await?
            {
                self.settle().await?;
            }
        }
        Ok(())
    }

    /// Carries out a step, and tells whether there was anything to do.
    async fn act(&self, step: &Step<W>) -> Result<bool, String> {
        let cluster = &self.stage.cluster;
        let say = |text: &dyn Fn() -> String| self.stage.say(&mut self.stage.state(), "user", text);
        let (what, done) = match step {
            Step::Edit(address, _) | Step::Delete(address) if self.was_deleted_early(address) => {
                return Ok(false);
            }
            Step::Create { address, object, fits } => {
                say(&|| format!("create {address}"));
                let created =
                    object.as_ref().map_err(String::clone).and_then(|it| address.create(cluster, it));
                if let (Ok(()), Some(fits)) = (&created, fits) {
                    self.stage.state().subjects.push(Subject::new(cluster, address.clone(), *fits));
                }
                (format!("create {address}"), created)
            }
            Step::Edit(address, edit) => {
                let patch = address.read(cluster, edit).unwrap_or_else(|| Err("it does not exist".into()));
                let edited = patch.and_then(|patch| {
                    say(&|| format!("edit {address} {}", brief(&patch.to_string())));
                    address.patch(cluster, &patch)
                });
                (format!("edit {address}"), edited)
            }
            Step::Delete(address) => {
                say(&|| format!("delete {address}"));
                (format!("delete {address}"), address.delete(cluster))
            }
            Step::Custom(what, act) => {
                say(&|| what.clone());
                let patience = self.patience();
                let acted =
                    tokio::time::timeout(patience, act(self.server.clone(), self.world.clone())).await;
                let acted =
                    acted.unwrap_or_else(|_| Err(format!("it has not ended after {patience:?}").into()));
                (what.clone(), acted.map_err(|failure| failure.to_string()))
            }
        };
        done.map_err(|error| format!("the step {what:?} failed: {error}"))?;
        Ok(true)
    }

    fn was_deleted_early(&self, address: &Address) -> bool {
        let state = self.stage.state();
        state.subjects.iter().rfind(|it| *it.address == *address).is_some_and(|it| it.deleted_early)
    }

    /// Runs the operator until nothing has changed for a while, and all that must hold at rest does.
    async fn settle(&mut self) -> Result<(), String> {
        let (stage, quiet, patience) = (self.stage.clone(), self.explorer.quiet, self.patience());
        let mut deadline = Instant::now() + patience;
        {
            let state = &mut *stage.state();
            (state.last_change, state.calls_in_step) = (Instant::now(), 0);
            stage.check(state);
        }
        let mut wake_at = Instant::now() + quiet;
        loop {
            self.run_until(wake_at).await?;
            let state = &mut *stage.state();
            stage.check(state);
            if let Some(problem) = &state.problem {
                return Err(problem.clone());
            }
            let now = Instant::now();
            wake_at = if stage.is_busy() { now } else { state.last_change } + quiet;
            let unmet = if now < wake_at {
                format!("the system does not come to rest, after {} calls in this step", state.calls_in_step)
            } else {
                wake_at = now + quiet;
                let released = state.subjects.iter().try_for_each(|it| it.check_released(&stage.cluster));
                match released.and_then(|()| self.explorer.at_rest.check(&stage.cluster, &self.world)) {
                    // The operator may be waiting for a timer that is longer than the quiet.
                    Err(problem) => format!("at rest, {problem}"),
                    Ok(()) => {
                        let mut released = Vec::new();
                        for subject in &mut state.subjects {
                            released.extend(subject.let_go(&stage.cluster)?.then(|| subject.address.clone()));
                        }
                        if released.is_empty() {
                            return Ok(());
                        }
                        for address in released {
                            stage.say(state, "other", || format!("release {address}"));
                        }
                        (state.last_change, deadline) = (now, now + patience);
                        continue;
                    }
                }
            };
            if now >= deadline || state.is_overworked() {
                return Err(unmet);
            }
        }
    }

    /// Returns early after a crash or a problem.
    async fn run_until(&mut self, time: Instant) -> Result<(), String> {
        let life = self.stage.state().life;
        if self.operator.take_if(|(_, started)| *started != life).is_some() {
            sleep(DOWNTIME).await;
            let state = &mut *self.stage.state();
            state.last_change = Instant::now();
            self.stage.say(state, "operator", || "starts again".into());
        }
        let (operator, _) = self.operator.get_or_insert_with(|| {
            let process = Process::new(&self.stage, &self.server, &self.watches);
            let now = Timestamp::UNIX_EPOCH + START + self.stage.began.elapsed();
            let operator =
                (self.explorer.operator)(process, &self.world).startup_checks(false).replayable(now, life);
            (operator.run_until(pending::<()>()).boxed_local(), life)
        });
        tokio::select! {
            biased;
            () = self.stage.alarm.notified() => Ok(()),
            ended = operator => Err(match ended {
                Ok(()) => "the operator has ended".into(),
                Err(error) => format!("the operator has ended: {}", describe(&error)),
            }),
            () = sleep_until(time) => Ok(()),
        }
    }

    fn patience(&self) -> Duration {
        MIN_PATIENCE.max(self.explorer.quiet * 10)
    }
}

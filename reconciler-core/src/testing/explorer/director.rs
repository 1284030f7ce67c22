//! One run: the scenario's steps under one schedule, on a runtime of its own.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use kube::Client;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Explorer,
    address::Address,
    crew::Crew,
    rest::why_restless,
    schedule::{Point, Schedule},
    stage::{Setting, Stage},
    state::{DOWNTIME, State},
    step::Step,
    subject::{Subject, finalizers},
    timeline::Timeline,
};
use crate::{failures::Panicked, testing::Cluster};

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
    crew: Crew<'a, W>,
    /// The finalizers that the objects of the steps so far came with.
    given_finalizers: Vec<Value>,
}

impl<'a, W: Send + Sync + 'static> Director<'a, W> {
    fn new(explorer: &'a Explorer<W>, schedule: &Schedule, record: bool) -> Self {
        let blank = explorer.blank.get_or_init(|| {
            let cluster = Cluster::new();
            explorer.crds.iter().for_each(|crd| cluster.register(crd.clone()));
            cluster
        });
        let (cluster, world) = (blank.fork(), Arc::new((explorer.world)()));
        let setting = Setting {
            faults: explorer.faults(),
            quiet: explorer.quiet,
            has_next_release: explorer.next_release.is_some(),
            elects: explorer.replicas.is_some(),
            always: explorer.always.bound_to(&cluster, &world),
        };
        let (server, state) =
            (cluster.client(), State::new(schedule, explorer.replicas.unwrap_or(1), record));
        let stage = Arc::new(Stage::new(cluster, setting, state));
        let crew = Crew::new(explorer, stage.clone(), world.clone(), server.clone());
        Self { explorer, stage, world, server, crew, given_finalizers: Vec::new() }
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
            state.say("PROBLEM", || problem.clone());
        }
        state.is_over = true;
        let timeline = state.timeline.as_ref().map(Timeline::render).unwrap_or_default();
        Run { points: std::mem::take(&mut state.points), problem, timeline }
    }

    async fn play(&mut self) -> Result<(), String> {
        let mut steps = self.explorer.steps.iter().peekable();
        while let Some(given) = steps.next_if(|step| matches!(step, Step::Create { fits: None, .. })) {
            self.act(given).await?;
        }
        // Without a fault, the first object arrives by the watch; after one at start-up, by the list.
        self.crew.run_until(Instant::now() + DOWNTIME).await?;
        while let Some(step) = steps.next() {
            if !self.act(step).await? {
                continue;
            }
            if let Some(Step::Edit(edit)) = steps.peek() {
                self.stage.state().next_edit = Some(edit.clone());
            }
            self.settle().await?;
            if self.stage.state().next_edit.take().is_none() {
                // A fault has brought it forward.
                steps.next_if(|step| matches!(step, Step::Edit(_)));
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
    async fn act(&mut self, step: &Step<W>) -> Result<bool, String> {
        let cluster = &self.stage.cluster;
        let say = |text: &dyn Fn() -> String| self.stage.state().say("user", text);
        let (what, done) = match step {
            _ if self.is_void(step) => return Ok(false),
            Step::Create { address, object, fits } => {
                say(&|| format!("create {address}"));
                self.given_finalizers.extend(object.iter().flat_map(finalizers).cloned());
                let created =
                    object.as_ref().map_err(String::clone).and_then(|it| address.create(cluster, it));
                if let (Ok(()), Some(fits)) = (&created, fits) {
                    let excuses = self.explorer.excuses.iter().filter(|(whose, _)| *whose == **address);
                    let excuses = excuses.map(|(_, excuse)| excuse.bound_to(cluster, &self.world)).collect();
                    self.stage.state().subjects.push(Subject::new(cluster, address.clone(), *fits, excuses));
                }
                (format!("create {address}"), created)
            }
            Step::Edit(edit) => {
                (format!("edit {}", edit.address), edit.carry_out(cluster).map(|done| say(&|| done.clone())))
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

    /// Whether a fault has deleted the object of `step`, or its namespace.
    fn is_void(&self, step: &Step<W>) -> bool {
        let state = self.stage.state();
        let is_homeless =
            |it: &Address| it.home().is_some_and(|name| state.deleted_namespaces.contains(name));
        let is_deleted = |address: &Address| {
            let subject = state.subjects.iter().rfind(|it| *it.address == *address);
            is_homeless(address) || subject.is_some_and(|it| it.deleted_early)
        };
        match step {
            Step::Create { address, .. } => is_homeless(address),
            Step::Edit(edit) => is_deleted(&edit.address),
            Step::Delete(address) => is_deleted(address),
            Step::Custom(..) => false,
        }
    }

    /// Runs the operator until nothing has changed for a while, and all that must hold at rest does.
    async fn settle(&mut self) -> Result<(), String> {
        let (stage, quiet, patience) = (self.stage.clone(), self.explorer.quiet, self.patience());
        let mut deadline = Instant::now() + patience;
        {
            let state = &mut *stage.state();
            state.stir();
            state.calls_in_step = 0;
            state.attempts.clear();
            stage.check(state);
        }
        let mut wake_at = Instant::now() + quiet;
        loop {
            self.crew.run_until(wake_at).await?;
            let state = &mut *stage.state();
            stage.check(state);
            if let Some(problem) = &state.problem {
                return Err(problem.clone());
            }
            let now = Instant::now();
            wake_at = stage.rests_at(state);
            let unmet = if now < wake_at {
                why_restless(state)
            } else {
                wake_at = now + quiet;
                if let Some(sequel) = state.sequels.pop_front() {
                    stage.play_sequel(state, sequel);
                    deadline = now + patience;
                    continue;
                }
                let deleted = stage.check_deletions(state, &self.given_finalizers);
                match deleted.and_then(|()| self.explorer.at_rest.check(&stage.cluster, &self.world)) {
                    // The operator may be waiting for a timer that is longer than the quiet.
                    Err(problem) => format!("at rest, {problem}"),
                    Ok(()) if stage.let_go(state)? => {
                        state.stir();
                        deadline = now + patience;
                        continue;
                    }
                    Ok(()) => return Ok(()),
                }
            };
            if now >= deadline + state.lease_duration || state.is_overworked() {
                return Err(unmet);
            }
        }
    }

    fn patience(&self) -> Duration {
        MIN_PATIENCE.max(self.explorer.quiet * 10)
    }
}

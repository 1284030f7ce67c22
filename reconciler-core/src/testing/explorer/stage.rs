//! The state of one run, which the operator's calls and the director share.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::Instant};

use super::{
    schedule::{Fault, Point, Schedule, Strike},
    subject::{Subject, annotate_target},
    timeline::{Timeline, brief, describe},
};
use crate::testing::{ApiRequest, Cluster, Faults, Requests};

/// An operator that makes more calls in one step of the scenario is taken to be in a loop.
const MAX_CALLS_PER_STEP: usize = 2_000;

pub(super) type Check = Box<dyn Fn() -> Result<(), String> + Send + Sync>;

pub(super) struct Stage {
    pub(super) cluster: Cluster,
    /// The operator's watches go through these.
    pub(super) watches: Faults,
    /// Tells the director of a crash or a problem.
    pub(super) alarm: Notify,
    pub(super) began: Instant,
    /// Each call that is under way holds a clone.
    pub(super) in_flight: Arc<()>,
    lag: Duration,
    always: Check,
    state: Mutex<State>,
}

pub(super) struct State {
    /// The faults that are yet to strike, the next one last.
    pub(super) due: Vec<Strike>,
    pub(super) points: Vec<Point>,
    pub(super) subjects: Vec<Subject>,
    /// Counts crashes. A process of an earlier life gets no answers.
    pub(super) life: u64,
    pub(super) last_change: Instant,
    pub(super) calls_in_step: usize,
    /// The first one found. It ends the run.
    pub(super) problem: Option<String>,
    /// Kept only for a run that someone will read.
    pub(super) timeline: Option<Timeline>,
    /// The cluster's revision and the time at the last check.
    checked: Option<(u64, Instant)>,
    lagging: bool,
    history: DefaultHasher,
}

impl State {
    pub(super) fn is_overworked(&self) -> bool {
        self.calls_in_step > MAX_CALLS_PER_STEP
    }
}

/// Something that the operator asks of the cluster or of the outside.
pub(super) struct Call<'a> {
    pub(super) label: String,
    pub(super) is_write: bool,
    pub(super) request: Option<&'a ApiRequest>,
}

/// A call that was let in.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    number: usize,
    pub(super) fate: Option<Fault>,
}

impl Stage {
    pub(super) fn new(
        cluster: Cluster,
        schedule: &Schedule,
        lag: Duration,
        always: Check,
        record: bool,
    ) -> Self {
        let began = Instant::now();
        let state = State {
            due: schedule.0.iter().rev().copied().collect(),
            points: Vec::new(),
            subjects: Vec::new(),
            life: 0,
            last_change: began,
            calls_in_step: 0,
            problem: None,
            timeline: record.then(Timeline::default),
            checked: None,
            lagging: false,
            history: DefaultHasher::new(),
        };
        Self {
            cluster,
            watches: Faults::new(),
            alarm: Notify::new(),
            began,
            in_flight: Arc::default(),
            lag,
            always,
            state: state.into(),
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        Arc::strong_count(&self.in_flight) > 1
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Numbers a call and lets the faults that are due strike. `None` if the caller is dead by then.
    pub(super) fn enter(&self, life: u64, call: &Call<'_>) -> Option<Ticket> {
        let state = &mut *self.state();
        if state.life != life || state.problem.is_some() {
            return None;
        }
        (&call.label, self.began.elapsed()).hash(&mut state.history);
        let possible = Fault::ALL.map(|fault| self.is_possible(state, fault, call));
        state.points.push(Point { possible, fingerprint: state.history.finish() });
        state.calls_in_step += 1;
        let mut ticket = Ticket { number: state.points.len(), fate: None };
        // A fault that is not possible stays due, and is reported when the run ends.
        while let Some(Strike { fault, .. }) =
            state.due.pop_if(|next| next.call == ticket.number && possible[next.fault as usize])
        {
            state.last_change = Instant::now();
            ticket.fate = fault.is_fate().then_some(fault);
            if let Err(error) = self.interfere(state, fault, call) {
                self.fail(state, format!("the explorer could not inject a fault: {error}"));
            }
        }
        if let Some(timeline) = &mut state.timeline {
            let text = call.request.map_or_else(|| brief(&call.label), describe);
            timeline.call(self.began.elapsed(), ticket.number, text, !call.is_write);
        }
        if state.is_overworked() {
            // A loop without a pause lets no time pass, so no timer would wake the director.
            self.alarm.notify_one();
        }
        Some(ticket).filter(|_| state.problem.is_none())
    }

    /// Ends a call, and tells whether the caller is still alive. `answer` is `None` if it was not made.
    pub(super) fn leave(
        &self,
        life: u64,
        ticket: Ticket,
        changed: bool,
        answer: Option<&dyn Fn() -> String>,
    ) -> bool {
        let state = &mut *self.state();
        if let Some(timeline) = &mut state.timeline {
            timeline
                .answer(ticket.number, &answer.map_or_else(|| "not carried out".into(), |answer| answer()));
        }
        let fault = match ticket.fate {
            Some(Fault::CrashBefore) => Some("the operator crashes before"),
            Some(Fault::CrashAfter) => Some("the operator crashes before it has the reply to"),
            Some(Fault::Error) => Some("an error answers"),
            Some(Fault::LostReply) => Some("the connection breaks before the reply to"),
            _ => None,
        };
        if let Some(fault) = fault {
            self.say(state, "FAULT", || format!("{fault} #{}", ticket.number));
        }
        if matches!(ticket.fate, Some(Fault::CrashBefore | Fault::CrashAfter)) && state.life == life {
            state.life += 1;
            self.alarm.notify_one();
        }
        if changed || fault.is_some() {
            state.last_change = Instant::now();
        }
        // The world may change with time alone.
        if changed || state.checked != Some((self.cluster.revision(), Instant::now())) {
            self.check(state);
        }
        state.life == life && state.problem.is_none()
    }

    /// Checks what must always hold.
    pub(super) fn check(&self, state: &mut State) {
        state.checked = Some((self.cluster.revision(), Instant::now()));
        let theirs = state.subjects.iter().try_for_each(|subject| subject.check_theirs(&self.cluster));
        if let Err(problem) = theirs.and_then(|()| (self.always)()) {
            self.fail(state, problem);
        }
    }

    pub(super) fn say(&self, state: &mut State, actor: &'static str, text: impl FnOnce() -> String) {
        if let Some(timeline) = &mut state.timeline {
            timeline.say(self.began.elapsed(), actor, text());
        }
    }

    fn fail(&self, state: &mut State, problem: String) {
        state.problem.get_or_insert(problem);
        self.alarm.notify_one();
    }

    fn is_possible(&self, state: &State, fault: Fault, call: &Call<'_>) -> bool {
        match fault {
            Fault::Conflict => state.subjects.iter().any(|subject| subject.exists(&self.cluster)),
            Fault::Deletion => state.subjects.iter().any(|subject| subject.is_live(&self.cluster)),
            Fault::Lag => !state.lagging,
            // For a read it is the same as an error.
            Fault::LostReply => call.is_write,
            Fault::CrashBefore | Fault::Error | Fault::CrashAfter => true,
        }
    }

    /// Carries out a fault that happens just before a call.
    fn interfere(&self, state: &mut State, fault: Fault, call: &Call<'_>) -> Result<(), String> {
        let (cluster, number) = (&self.cluster, state.points.len());
        let is_target = |subject: &Subject| call.request.is_some_and(|it| subject.address.is_target_of(it));
        let mut said = Vec::new();
        match fault {
            Fault::Conflict => {
                if let Some(request) = call.request
                    && !state.subjects.iter().any(is_target)
                    && annotate_target(cluster, request, number)
                {
                    said.push("another controller annotates the object of the next call".to_owned());
                }
                for subject in state.subjects.iter_mut().filter(|subject| subject.exists(cluster)) {
                    let written = subject.meddle(cluster, number)?;
                    said.push(format!("another controller writes to {}: {written}", subject.address));
                }
            }
            Fault::Deletion => {
                let one = state.subjects.iter().any(|subject| is_target(subject) && subject.is_live(cluster));
                for subject in &mut state.subjects {
                    if subject.is_live(cluster) && (!one || is_target(subject)) {
                        subject.deleted_early = true;
                        subject.address.delete(cluster)?;
                        said.push(format!("{} is deleted", subject.address));
                    }
                }
            }
            Fault::Lag => {
                state.lagging = true;
                self.watches.watches(Requests::all()).delay(self.lag);
                said.push(format!("from now on, watch events come {:?} late", self.lag));
            }
            Fault::CrashBefore | Fault::Error | Fault::LostReply | Fault::CrashAfter => {}
        }
        said.into_iter().for_each(|text| self.say(state, "FAULT", || text));
        Ok(())
    }
}

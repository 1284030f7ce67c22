//! Where the operator's calls are numbered and checked. The calls and the director share it.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::Instant};

use super::{
    fault::{Fault, FaultSet},
    moment::Check,
    replica::{Condition, Life},
    schedule::{Point, Strike},
    state::State,
    timeline::{brief, describe},
};
use crate::testing::{ApiRequest, Cluster};

/// What the explorer was told, as far as the stage needs it.
pub(super) struct Setting {
    pub(super) faults: FaultSet,
    pub(super) quiet: Duration,
    pub(super) has_next_release: bool,
    /// Requests for Leases belong to an election, and are no calls.
    pub(super) elects: bool,
    pub(super) always: Check,
}

pub(super) struct Stage {
    pub(super) cluster: Cluster,
    pub(super) setting: Setting,
    /// Tells the director of a crash or a problem.
    pub(super) alarm: Notify,
    /// Tells the calls that wait that the condition of a replica has changed.
    pub(super) recovery: Notify,
    /// Each call that is under way holds a clone.
    pub(super) in_flight: Arc<()>,
    state: Mutex<State>,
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
    pub(super) number: usize,
    pub(super) life: Life,
    pub(super) fate: Option<Fault>,
    /// The subject whose DELETE races the call.
    pub(super) raced: Option<usize>,
    /// A deletion that may wait is tried once more, which does not disturb the rest.
    is_retry: bool,
}

impl Stage {
    pub(super) fn new(cluster: Cluster, setting: Setting, state: State) -> Self {
        let (alarm, recovery, in_flight) = Default::default();
        Self { cluster, setting, alarm, recovery, in_flight, state: state.into() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Resolves once the process is in none of these conditions, and never if it has ended.
    pub(super) async fn wait_out(&self, life: Life, conditions: &[Condition]) -> Condition {
        loop {
            let condition = self.state().condition_of(life);
            match condition {
                Some(condition) if conditions.contains(&condition) => self.recovery.notified().await,
                Some(condition) => return condition,
                None => std::future::pending().await,
            }
        }
    }

    /// Numbers a call of a live process, and lets the faults that are due strike.
    pub(super) fn enter(self: &Arc<Self>, life: Life, call: &Call<'_>) -> Ticket {
        let state = &mut *self.state();
        (&call.label, state.elapsed(), life.replica).hash(&mut state.history);
        state.calls_in_step += 1;
        let is_retry = call.is_write
            && call.request.is_none()
            && state.subjects.iter().any(|subject| subject.is_waiting(&self.cluster))
            && !state.attempts.insert(call.label.clone());
        let mut ticket = Ticket { number: state.points.len() + 1, life, fate: None, raced: None, is_retry };
        // A fault that is not possible stays due, and is reported when the run ends.
        while let Some(&Strike { call: number, fault }) = state.due.last()
            && number == ticket.number
            && self.is_possible(state, fault, call, &ticket)
        {
            state.due.pop();
            state.stir();
            ticket.fate = fault.is_fate().then_some(fault);
            if let Err(error) = self.strike(state, fault, call, &mut ticket) {
                self.fail(state, format!("the explorer could not inject a fault: {error}"));
            }
        }
        let possible = self.setting.faults.iter().filter(|it| self.is_possible(state, *it, call, &ticket));
        state.points.push(Point { possible: possible.collect(), fingerprint: state.history.finish() });
        let at = state.elapsed();
        if let Some(timeline) = &mut state.timeline {
            let text = call.request.map_or_else(|| brief(&call.label), describe);
            timeline.call(at, ticket.number, &state.replicas[life.replica].name, text, !call.is_write);
        }
        if state.is_overworked() {
            // A loop without a pause lets no time pass, so no timer would wake the director.
            self.alarm.notify_one();
        }
        ticket
    }

    /// Ends a call. `answer` is `None` if it was not made.
    pub(super) fn leave(&self, ticket: Ticket, changed: bool, answer: Option<&dyn Fn() -> String>) {
        let state = &mut *self.state();
        if let Some(timeline) = &mut state.timeline {
            let answer = answer.map_or_else(|| "not carried out".into(), |answer| answer());
            timeline.answer(ticket.number, &answer);
        }
        self.strike_after(state, ticket);
        if (changed && !ticket.is_retry) || ticket.fate.is_some() {
            state.stir();
        }
        // The world may change with time alone.
        if changed || state.checked != Some((self.cluster.revision(), Instant::now())) {
            self.check(state);
        }
    }

    /// Checks what must always hold.
    pub(super) fn check(&self, state: &mut State) {
        state.checked = Some((self.cluster.revision(), Instant::now()));
        let theirs = state.subjects.iter().try_for_each(|subject| subject.check_theirs(&self.cluster));
        if let Err(problem) = theirs.and_then(|()| (self.setting.always)()) {
            self.fail(state, problem);
        }
    }

    fn fail(&self, state: &mut State, problem: String) {
        state.problem.get_or_insert(problem);
        self.alarm.notify_one();
    }
}

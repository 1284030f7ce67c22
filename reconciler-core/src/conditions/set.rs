//! What a condition set declares, and how its dependents decide the happy condition.

use k8s_openapi::jiff::Timestamp;
use kube::core::ObjectMeta;

use super::{
    Condition,
    ConditionStatus::{False, True, Unknown},
    fields::ConditionList,
};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// What `#[reconciler(..)]` declares.
#[derive(Clone, Copy, Debug)]
pub struct ConditionSet {
    /// The type that sums up the others.
    pub happy: &'static str,
    /// The types that decide it.
    pub dependents: &'static [&'static str],
    /// Whether failures show as `Reconciling` and `Stalled`.
    pub failure_conditions: bool,
}

/// An object's generation, against which marks are fresh or stale.
#[derive(Clone, Copy, Debug)]
pub(super) struct Generation {
    pub(super) current: Option<i64>,
    deleting: bool,
}

impl Generation {
    pub(super) fn of(meta: &ObjectMeta) -> Self {
        Self { current: meta.generation, deleting: meta.deletion_timestamp.is_some() }
    }

    pub(super) fn is_stale(self, condition: &Condition) -> bool {
        let (Some(marked), Some(current)) = (condition.observed_generation, self.current) else {
            return false;
        };
        // Deletion bumps the generation without changing the spec. A mark from a later generation is stale
        // too: the object was restored from a backup.
        marked != current && !(self.deleting && marked == current.saturating_sub(1))
    }
}

impl ConditionSet {
    pub(super) fn is_informational(&self, type_: &str) -> bool {
        type_ != self.happy && !self.dependents.contains(&type_)
    }

    /// The happy condition that follows from the dependents: that of the newest False, else of the newest
    /// Unknown, else True if all are fresh.
    pub(super) fn decide(&self, list: &dyn ConditionList, generation: Generation) -> Condition {
        // Reversed, so that the first declared wins a tie.
        let dependents: Vec<_> = self
            .dependents
            .iter()
            .rev()
            .map(|name| list.find(name).unwrap_or_else(|| pending(name)))
            .collect();
        let happy = list.find(self.happy);
        // Stored times tie often. Staying with the cause that is shown saves a write.
        let is_shown = |dependent: &Condition| {
            happy.as_ref().is_some_and(|h| h.reason == dependent.reason && h.message == dependent.message)
        };
        let cause = dependents
            .iter()
            .filter(|it| it.status == False || (it.status == Unknown && !generation.is_stale(it)))
            .max_by_key(|it| {
                (
                    it.status == False,
                    !generation.is_stale(it),
                    turn(it),
                    is_shown(it),
                    it.last_transition_time,
                )
            });
        match cause {
            Some(cause) => Condition::new(self.happy, cause.status, &cause.reason, &cause.message),
            None if dependents.iter().any(|it| generation.is_stale(it)) => unobserved(self.happy),
            None => Condition::new(self.happy, True, "", ""),
        }
    }

    /// `time`, made to say that this mark is the newest.
    ///
    /// Times are stored in whole seconds, so in memory the nanoseconds are free to count the marks. That makes
    /// "newest" the order of the calls, on any clock, while a hook still reads the true time of a transition.
    pub(super) fn next_turn(&self, list: &dyn ConditionList, time: Timestamp) -> Timestamp {
        let last = self.dependents.iter().filter_map(|name| list.find(name)).map(|it| turn(&it)).max();
        let next = (last.unwrap_or(0) + 1).min(NANOS_PER_SECOND - 1);
        Timestamp::from_nanosecond(whole_seconds(time).as_nanosecond() + next).unwrap_or(time)
    }
}

fn turn(condition: &Condition) -> i128 {
    condition.last_transition_time.map_or(0, |time| time.as_nanosecond().rem_euclid(NANOS_PER_SECOND))
}

pub(super) fn whole_seconds(time: Timestamp) -> Timestamp {
    let nanos = time.as_nanosecond();
    Timestamp::from_nanosecond(nanos - nanos.rem_euclid(NANOS_PER_SECOND)).unwrap_or(time)
}

/// A dependent that was never marked.
pub(super) fn pending(type_: &str) -> Condition {
    Condition::new(type_, Unknown, "Pending", &format!("{type_} has not been determined yet"))
}

/// A condition that was not marked since the spec changed, in Knative's words.
pub(super) fn unobserved(type_: &str) -> Condition {
    Condition::new(type_, Unknown, "NewObservedGenFailure", "unsuccessfully observed a new generation")
}

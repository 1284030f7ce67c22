//! The order in which keys run.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::{
    api::ObjectKey,
    pass::{Cause, Causes},
};

/// A lane gets a turn once those before it have gone first for this much.
const PATIENCE: u32 = 100;

/// The lanes in the order in which they go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    /// The object itself has changed.
    Change,
    /// Timers, and wakes by anything else, in the order in which they became due.
    Due,
    /// Start-up or resync.
    Sweep,
}

impl Lane {
    const ALL: [Self; 3] = [Self::Change, Self::Due, Self::Sweep];

    pub(super) fn of(causes: Causes) -> Self {
        let lane = |cause| match cause {
            Cause::Created
            | Cause::Spec
            | Cause::Metadata
            | Cause::Status
            | Cause::Deletion
            | Cause::Conflict => Self::Change,
            Cause::Child | Cause::Dependency | Cause::Trigger | Cause::Timer | Cause::Retry => Self::Due,
            Cause::Start | Cause::Resync => Self::Sweep,
        };
        causes.iter().map(lane).min().unwrap_or(Self::Sweep)
    }

    /// What one of its turns costs of the patience of the lanes after it. So those get one turn after 100
    /// changes, and a sweep one after 10 keys that were due.
    fn weight(self) -> u32 {
        match self {
            Self::Change => 1,
            Self::Due | Self::Sweep => 10,
        }
    }
}

/// Where a key waits.
#[derive(Clone, Copy)]
pub(super) struct Place(Lane, Rank);

/// When a key became due, and a number that keeps those of one instant in order.
type Rank = (Instant, u64);

#[derive(Default)]
pub(super) struct Queue {
    /// By `Lane`. With each key, since when it waits.
    lanes: [BTreeMap<Rank, (ObjectKey, Instant)>; 3],
    /// By `Lane`: how much of its patience is used up.
    passed_over: [u32; 3],
    timers: BTreeSet<(Instant, ObjectKey)>,
    tickets: u64,
}

impl Queue {
    pub(super) fn push(&mut self, key: ObjectKey, lane: Lane, due: Instant) -> Place {
        self.insert((key, due), lane, due)
    }

    /// Moves a key to `lane`, if that is better than its own.
    pub(super) fn promote(&mut self, place: Place, lane: Lane, due: Instant) -> Place {
        let Place(current, rank) = place;
        let entry = (lane < current).then(|| self.lanes[current as usize].remove(&rank)).flatten();
        entry.map_or(place, |entry| self.insert(entry, lane, due))
    }

    /// The next key, and since when it has waited.
    pub(super) fn pop(&mut self) -> Option<(ObjectKey, Instant)> {
        let mut waiting = Lane::ALL.into_iter().filter(|lane| !self.lanes[*lane as usize].is_empty());
        let starved = waiting.clone().rfind(|lane| self.passed_over[*lane as usize] >= PATIENCE);
        let chosen = starved.or_else(|| waiting.next())?;
        for lane in Lane::ALL {
            let passed_over = &mut self.passed_over[lane as usize];
            if lane == chosen || self.lanes[lane as usize].is_empty() {
                *passed_over = 0;
            } else if lane > chosen {
                *passed_over += chosen.weight();
            }
        }
        self.lanes[chosen as usize].pop_first().map(|(_, entry)| entry)
    }

    /// How many keys are ready.
    pub(super) fn len(&self) -> usize {
        self.lanes.iter().map(BTreeMap::len).sum()
    }

    pub(super) fn set_timer(&mut self, due: Instant, key: ObjectKey) {
        self.timers.insert((due, key));
    }

    pub(super) fn clear_timer(&mut self, due: Instant, key: &ObjectKey) {
        self.timers.remove(&(due, key.clone()));
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// A timer whose time has come.
    pub(super) fn pop_timer(&mut self, now: Instant) -> Option<(Instant, ObjectKey)> {
        self.next_timer().filter(|due| *due <= now).and_then(|_| self.timers.pop_first())
    }

    fn insert(&mut self, entry: (ObjectKey, Instant), lane: Lane, due: Instant) -> Place {
        self.tickets += 1;
        self.lanes[lane as usize].insert((due, self.tickets), entry);
        Place(lane, (due, self.tickets))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn drain(queue: &mut Queue) -> Vec<String> {
        std::iter::from_fn(|| queue.pop()).map(|(key, _)| key.to_string()).collect()
    }

    #[test]
    fn changes_go_first_and_then_what_was_due_first() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let mut push =
            |name, lane, delay| queue.push(ObjectKey::cluster(name), lane, now + Duration::from_secs(delay));
        push("sweep", Lane::Sweep, 0);
        let promoted = push("promoted", Lane::Sweep, 0);
        push("later", Lane::Due, 2);
        push("earlier", Lane::Due, 1);
        let change = push("change", Lane::Change, 3);
        queue.promote(promoted, Lane::Change, now + Duration::from_secs(4));
        queue.promote(change, Lane::Sweep, now);
        assert_eq!(drain(&mut queue), ["change", "promoted", "earlier", "later", "sweep"]);
    }

    #[test]
    fn a_full_lane_leaves_those_after_it_their_share() {
        for (full, other, turns) in
            [(Lane::Change, Lane::Due, 100), (Lane::Change, Lane::Sweep, 100), (Lane::Due, Lane::Sweep, 10)]
        {
            let (mut queue, now) = (Queue::default(), Instant::now());
            queue.push(ObjectKey::cluster("other"), other, now);
            for n in 0..500 {
                queue.push(ObjectKey::cluster(&n.to_string()), full, now);
            }
            assert_eq!(drain(&mut queue).iter().position(|name| name == "other"), Some(turns));
        }
    }
}

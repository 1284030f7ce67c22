//! Which key runs next. A key waits at most once and never runs twice at a time.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::api::ObjectKey;

/// After this many changes in a row one other key gets a turn, so that none starves.
const MAX_CHANGES_IN_A_ROW: u32 = 100;

/// Why a key is queued. Changes go first; the other two take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Change,
    /// A retry, a requeue or a debounced change.
    Timer,
    /// Start-up or resync.
    Sweep,
}

#[derive(Default)]
pub(super) struct Queue {
    slots: BTreeMap<ObjectKey, Slot>,
    /// By `Lane`, in the order of their tickets.
    lanes: [BTreeMap<u64, (ObjectKey, Instant)>; 3],
    timers: BTreeSet<(Instant, ObjectKey)>,
    tickets: u64,
    changes_in_a_row: u32,
    sweep_is_next: bool,
}

enum Slot {
    Sleeping(Instant),
    Ready(Lane, u64),
    /// With what was asked for meanwhile.
    Running(Option<Lane>, Option<Instant>),
}

impl Queue {
    /// Tells whether the key was not ready before.
    pub(super) fn push(&mut self, key: ObjectKey, lane: Lane, now: Instant) -> bool {
        let mut waiting_since = None;
        match self.slots.get_mut(&key) {
            Some(Slot::Running(again, _)) => {
                *again = Some(again.map_or(lane, |asked| asked.min(lane)));
                return false;
            }
            Some(Slot::Ready(current, _)) if *current <= lane => return false,
            Some(Slot::Ready(current, ticket)) => {
                waiting_since = self.lanes[*current as usize].remove(ticket).map(|(_, since)| since);
            }
            Some(Slot::Sleeping(due)) => drop(self.timers.remove(&(*due, key.clone()))),
            None => {}
        }
        self.tickets += 1;
        self.slots.insert(key.clone(), Slot::Ready(lane, self.tickets));
        self.lanes[lane as usize].insert(self.tickets, (key, waiting_since.unwrap_or(now)));
        waiting_since.is_none()
    }

    /// Has the key run at `due` at the latest. A pass that starts before then takes its place.
    pub(super) fn push_at(&mut self, key: ObjectKey, due: Instant) {
        match self.slots.get_mut(&key) {
            Some(Slot::Running(_, timer)) => return *timer = Some(timer.map_or(due, |set| set.min(due))),
            // It is going to run anyway, but a sweep may take longer than that.
            Some(Slot::Ready(..)) => {
                self.push(key, Lane::Timer, due);
                return;
            }
            Some(Slot::Sleeping(set)) if *set <= due => return,
            Some(Slot::Sleeping(set)) => drop(self.timers.remove(&(*set, key.clone()))),
            None => {}
        }
        self.slots.insert(key.clone(), Slot::Sleeping(due));
        self.timers.insert((due, key));
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Readies one key whose time has come, and tells whether there was one.
    pub(super) fn fire_timer(&mut self, now: Instant) -> bool {
        let due = self.timers.first().filter(|(due, _)| *due <= now).map(|(_, key)| key.clone());
        due.is_some_and(|key| self.push(key, Lane::Timer, now))
    }

    /// Starts the next key. Returns it with the time since which it was ready.
    pub(super) fn pop(&mut self) -> Option<(ObjectKey, Instant)> {
        let [first, second] =
            if self.sweep_is_next { [Lane::Sweep, Lane::Timer] } else { [Lane::Timer, Lane::Sweep] };
        let order = match self.changes_in_a_row < MAX_CHANGES_IN_A_ROW {
            true => [Lane::Change, first, second],
            false => [first, second, Lane::Change],
        };
        let lane = order.into_iter().find(|lane| !self.lanes[*lane as usize].is_empty())?;
        let (_, (key, since)) = self.lanes[lane as usize].pop_first()?;
        if lane != Lane::Change {
            self.sweep_is_next = lane == Lane::Timer;
        }
        let passed_over = lane == Lane::Change && self.len() > self.lanes[Lane::Change as usize].len();
        self.changes_in_a_row = if passed_over { self.changes_in_a_row + 1 } else { 0 };
        self.slots.insert(key.clone(), Slot::Running(None, None));
        Some((key, since))
    }

    /// Ends the key's pass, and tells whether it is ready again.
    pub(super) fn done(&mut self, key: &ObjectKey, now: Instant) -> bool {
        match self.slots.remove(key) {
            Some(Slot::Running(Some(Lane::Sweep), Some(_))) => {
                return self.push(key.clone(), Lane::Timer, now);
            }
            Some(Slot::Running(Some(lane), _)) => return self.push(key.clone(), lane, now),
            Some(Slot::Running(None, Some(due))) => self.push_at(key.clone(), due),
            _ => {}
        }
        false
    }

    /// How many keys are ready.
    pub(super) fn len(&self) -> usize {
        self.lanes.iter().map(BTreeMap::len).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn key(name: impl ToString + Copy) -> ObjectKey {
        ObjectKey::cluster(&name.to_string())
    }

    fn drain(queue: &mut Queue) -> Vec<String> {
        std::iter::from_fn(|| queue.pop()).map(|(key, _)| key.to_string()).collect()
    }

    #[test]
    fn changes_go_first_and_the_other_lanes_take_turns() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        for (name, lane) in [("s1", Lane::Sweep), ("s2", Lane::Sweep), ("promoted", Lane::Sweep)] {
            queue.push(key(name), lane, now);
        }
        for (name, lane) in [("t1", Lane::Timer), ("t2", Lane::Timer), ("promoted", Lane::Change)] {
            queue.push(key(name), lane, now);
        }
        assert_eq!(drain(&mut queue), ["promoted", "t1", "s1", "t2", "s2"]);
    }

    #[test]
    fn a_timer_does_not_wait_for_a_whole_sweep() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        for name in ["running", "s1", "s2", "waiting"] {
            queue.push(key(name), Lane::Sweep, now);
        }
        queue.pop();
        queue.push(key("running"), Lane::Sweep, now);
        queue.push_at(key("waiting"), now);
        queue.push_at(key("running"), now);
        queue.done(&key("running"), now);
        assert_eq!(drain(&mut queue), ["waiting", "s1", "running", "s2"]);
    }

    #[test]
    fn endless_changes_starve_no_key() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.push(key("sweep"), Lane::Sweep, now);
        for n in 0..500 {
            queue.push(key(n), Lane::Change, now);
        }
        assert_eq!(
            drain(&mut queue).iter().position(|name| name == "sweep"),
            Some(MAX_CHANGES_IN_A_ROW as usize)
        );
    }

    #[derive(Clone, Debug)]
    enum Step {
        Push(u8, Lane),
        PushIn(u8, u64),
        Wait(u64),
        Pop,
        Done(u8),
    }

    fn any_step() -> impl Strategy<Value = Step> {
        let lane = prop::sample::select(&[Lane::Change, Lane::Timer, Lane::Sweep][..]);
        prop_oneof![
            (0..4u8, lane).prop_map(|(key, lane)| Step::Push(key, lane)),
            (0..4u8, 0..9u64).prop_map(|(key, delay)| Step::PushIn(key, delay)),
            (0..5u64).prop_map(Step::Wait),
            Just(Step::Pop),
            (0..4u8).prop_map(Step::Done),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1916), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_key_is_lost_late_or_run_twice_at_once(steps in prop::collection::vec(any_step(), 0..80)) {
            let (mut queue, mut now) = (Queue::default(), Instant::now());
            let mut owed: BTreeMap<ObjectKey, Instant> = BTreeMap::new();
            let mut running = BTreeSet::new();
            let ending = (0..4).map(Step::Done).chain([Step::Wait(9)]).chain(vec![Step::Pop; 4]);
            for step in steps.into_iter().chain(ending) {
                let mut owe = |name, due: Instant| { owed.entry(key(name)).and_modify(|set| *set = due.min(*set)).or_insert(due); };
                match step {
                    Step::Push(name, lane) => {
                        queue.push(key(name), lane, now);
                        owe(name, now);
                    }
                    Step::PushIn(name, delay) => {
                        queue.push_at(key(name), now + Duration::from_secs(delay));
                        owe(name, now + Duration::from_secs(delay));
                    }
                    Step::Wait(time) => now += Duration::from_secs(time),
                    Step::Done(name) if running.remove(&key(name)) => drop(queue.done(&key(name), now)),
                    Step::Done(_) => {}
                    Step::Pop => {
                        while queue.fire_timer(now) {}
                        match queue.pop() {
                            Some((key, _)) => {
                                prop_assert!(owed.remove(&key).is_some_and(|due| due <= now));
                                prop_assert!(running.insert(key));
                            }
                            None => prop_assert!(owed.iter().all(|(key, due)| *due > now || running.contains(key))),
                        }
                    }
                }
            }
            prop_assert!(owed.is_empty());
        }
    }
}

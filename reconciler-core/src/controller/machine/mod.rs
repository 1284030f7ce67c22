//! Which key runs when, and why: a pure machine from events and the time to actions.
//!
//! All that is known of a key is its [`Record`]. A key at rest has none.

mod echoes;
mod queue;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, mem, time::Duration};

use tokio::time::Instant;

pub(super) use self::echoes::Wake;
use self::{
    echoes::{Echoes, Unjudged},
    queue::{Lane, Place, Queue},
};
use super::leadership::bucket_of;
use crate::{
    api::{ObjectKey, Version},
    backoff::Backoff,
    clock::{Dice, later},
    pass::{Cause, Causes, Debt, Departed, Memory, Origins, Report},
    source::Reach,
};

/// How long a `Retry-After` keeps even a change from starting a pass.
const LONGEST_HOLD: Duration = Duration::from_secs(60);

pub(super) enum Event {
    /// The key must run.
    Wanted(ObjectKey, Causes),
    /// The key must run, unless its last pass made or saw this change.
    Changed(ObjectKey, Wake),
    Departed(Departed),
    /// A watch of the reconciled kind has told of all up to here. `None` during a list, which comes in no order
    /// and may go back in time.
    WatchReached(Reach, Option<Version>),
    BucketLost {
        bucket: usize,
        of: usize,
    },
    /// Without a report, the pass was cancelled.
    Ended(ObjectKey, Memory, Option<Report>),
}

pub(super) enum Action {
    /// The memory is lent until the pass has [ended](Event::Ended).
    Start { key: ObjectKey, causes: Causes, origins: Origins, memory: Memory, waited: Duration },
    /// Something was given up with the key's bucket.
    Warn(ObjectKey, Debt),
}

/// What has happened since it was last [taken](Machine::take_counts).
#[derive(Default)]
pub(super) struct Counts {
    /// Keys that became ready to run.
    pub(super) queued: u64,
    /// Keys whose pass asked for another after a delay.
    pub(super) retried: u64,
}

pub(super) struct Machine {
    workers: usize,
    backoff: Backoff,
    dice: Dice,
    records: BTreeMap<ObjectKey, Record>,
    queue: Queue,
    running: usize,
    /// How far each watch of the reconciled kind has told.
    told: BTreeMap<Reach, Option<Version>>,
    warnings: Vec<(ObjectKey, Debt)>,
    counts: Counts,
}

#[derive(Default)]
struct Record {
    turn: Turn,
    /// Why its next pass runs.
    causes: Causes,
    /// Boxed, as most keys in a sweep have none.
    history: Option<Box<History>>,
}

#[derive(Default)]
enum Turn {
    #[default]
    Idle,
    Sleeping(Instant),
    /// With the timer that it had, which takes it out of a long sweep.
    Ready(Place, Option<Instant>),
    Running(Box<Meanwhile>),
}

/// What came while a pass ran.
#[derive(Default)]
struct Meanwhile {
    wanted: Causes,
    /// An echo can come before its reply, so changes wait for the pass's report.
    changes: Unjudged,
    bucket_was_lost: bool,
}

/// What a key's passes have left, and what else few keys have.
#[derive(Default)]
struct History {
    /// How many in a row have backed off.
    failures: u32,
    /// The API server has asked for a pause until then.
    not_before: Option<Instant>,
    echoes: Echoes,
    /// Of the causes of its next pass.
    origins: Origins,
    memory: Memory,
}

impl Machine {
    pub(super) fn new(workers: usize, backoff: Backoff, dice: Dice) -> Self {
        let (records, queue, running, told, warnings, counts) = Default::default();
        Self { workers, backoff, dice, records, queue, running, told, warnings, counts }
    }

    pub(super) fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Wanted(key, causes) => self.update(key, |machine, key, record| {
                machine.want(key, record, causes, now);
            }),
            Event::Changed(key, wake) => self.update(key, |machine, key, record| match &mut record.turn {
                Turn::Running(meanwhile) => meanwhile.changes.add(wake),
                _ => machine.judge(key, record, &wake, now),
            }),
            Event::Departed(departed) => {
                self.update(departed.last_seen.key.clone(), |machine, key, record| {
                    record.history.get_or_insert_default().memory.departed.push_back(departed);
                    machine.want(key, record, Cause::Deletion.into(), now);
                });
            }
            Event::WatchReached(reach, version) => drop(self.told.insert(reach, version)),
            Event::BucketLost { bucket, of } => {
                let lost =
                    Vec::from_iter(self.records.keys().filter(|key| bucket_of(key, of) == bucket).cloned());
                for key in lost {
                    self.update(key, Self::hand_over);
                }
            }
            Event::Ended(key, memory, report) => self.update(key, |machine, key, record| {
                // No later leader finds an object that is gone, so this replica must come back to it.
                let is_owed = report.is_none() && !memory.departed.is_empty();
                machine.end(key, record, memory, report.unwrap_or_default(), now);
                if is_owed {
                    machine.want(key, record, Cause::Deletion.into(), now);
                }
            }),
        }
    }

    /// The next thing to do. After `None`, there is nothing before an event or the [next timer](Self::next_timer).
    pub(super) fn poll(&mut self, now: Instant) -> Option<Action> {
        if let Some((key, debt)) = self.warnings.pop() {
            return Some(Action::Warn(key, debt));
        }
        while let Some((due, key)) = self.queue.pop_timer(now) {
            self.update(key, |machine, key, record| {
                machine.enqueue(key, record, Lane::of(record.causes).min(Lane::Due), due);
            });
        }
        if self.running >= self.workers {
            return None;
        }
        let (key, since) = self.queue.pop()?;
        let record = self.records.get_mut(&key)?;
        self.running += 1;
        if let Turn::Ready(_, Some(due)) = mem::replace(&mut record.turn, Turn::Running(Box::default())) {
            self.queue.clear_timer(due, &key);
        }
        let lent = record.history.as_mut().map(|it| (mem::take(&mut it.memory), mem::take(&mut it.origins)));
        let (memory, origins) = lent.unwrap_or_default();
        Some(Action::Start {
            key,
            causes: mem::take(&mut record.causes),
            origins,
            memory,
            waited: now.duration_since(since),
        })
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.queue.next_timer()
    }

    /// How many keys are ready to run.
    pub(super) fn depth(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn take_counts(&mut self) -> Counts {
        mem::take(&mut self.counts)
    }

    /// Those that no pass has borrowed.
    pub(super) fn memories(&self) -> impl Iterator<Item = (&ObjectKey, &Memory)> {
        self.records.iter().filter_map(|(key, record)| Some((key, &record.history.as_ref()?.memory)))
    }

    /// The one way to change a record, so that none is left that says nothing.
    fn update(&mut self, key: ObjectKey, change: impl FnOnce(&mut Self, &ObjectKey, &mut Record)) {
        let mut record = self.records.remove(&key).unwrap_or_default();
        change(self, &key, &mut record);
        if !matches!(record.turn, Turn::Running(_)) {
            let told = Reach::find(&self.told, key.namespace()).and_then(Option::as_ref);
            record.history.take_if(|history| {
                history.failures == 0
                    && history.not_before.is_none()
                    && history.memory.is_empty()
                    && history.origins.is_empty()
                    && history.echoes.are_spent(told)
            });
        }
        if !matches!(record, Record { turn: Turn::Idle, history: None, .. }) {
            self.records.insert(key, record);
        }
    }

    fn judge(&mut self, key: &ObjectKey, record: &mut Record, wake: &Wake, now: Instant) {
        if record.history.as_mut().is_none_or(|history| history.echoes.is_news(wake)) {
            if let Some(origin) = &wake.origin {
                record.history.get_or_insert_default().origins.add(origin);
            }
            match wake.debounce {
                Some(delay) => self.want_by(key, record, wake.causes, later(now, delay)),
                None => self.want(key, record, wake.causes, now),
            }
        }
    }

    fn want(&mut self, key: &ObjectKey, record: &mut Record, causes: Causes, now: Instant) {
        let hold = record.history.as_ref().and_then(|history| history.not_before).filter(|end| *end > now);
        match (&mut record.turn, hold) {
            (Turn::Running(meanwhile), _) => return meanwhile.wanted.add(causes),
            (_, Some(end)) => return self.want_by(key, record, causes, end),
            (Turn::Sleeping(_), None) => record.causes = without_timers(record.causes),
            (Turn::Idle | Turn::Ready(..), None) => {}
        }
        record.causes.add(causes);
        self.enqueue(key, record, Lane::of(record.causes), now);
    }

    /// Has a key that is not running run by `due`. A pass that starts before then takes its place.
    fn want_by(&mut self, key: &ObjectKey, record: &mut Record, causes: Causes, due: Instant) {
        let mut due =
            record.history.as_ref().and_then(|history| history.not_before).map_or(due, |end| end.max(due));
        match record.turn {
            // It is going to run anyway, but a sweep may take longer than that.
            Turn::Ready(..) => {
                record.causes.add(without_timers(causes));
                return self.enqueue(key, record, Lane::Due, due);
            }
            Turn::Sleeping(set) => {
                self.queue.clear_timer(set, key);
                due = due.min(set);
            }
            Turn::Idle | Turn::Running(_) => {}
        }
        record.causes.add(causes);
        record.turn = Turn::Sleeping(due);
        self.queue.set_timer(due, key.clone());
    }

    fn enqueue(&mut self, key: &ObjectKey, record: &mut Record, lane: Lane, due: Instant) {
        record.turn = if let Turn::Ready(place, timer) = record.turn {
            Turn::Ready(self.queue.promote(place, lane, due), timer)
        } else {
            self.counts.queued += 1;
            let timer = if let Turn::Sleeping(due) = record.turn { Some(due) } else { None };
            Turn::Ready(self.queue.push(key.clone(), lane, due), timer)
        };
    }

    fn hand_over(&mut self, key: &ObjectKey, record: &mut Record) {
        if let Turn::Running(meanwhile) = &mut record.turn {
            meanwhile.bucket_was_lost = true;
        } else if let Some(history) = &mut record.history {
            self.warnings.extend(history.memory.hand_over().map(|debt| (key.clone(), debt)));
        }
    }

    fn end(
        &mut self,
        key: &ObjectKey,
        record: &mut Record,
        mut memory: Memory,
        report: Report,
        now: Instant,
    ) {
        let Turn::Running(meanwhile) = mem::take(&mut record.turn) else { return };
        self.running -= 1;
        let history = record.history.get_or_insert_default();
        memory.departed.append(&mut history.memory.departed);
        memory.tidy();
        history.memory = memory;

        let mut backoff = Duration::ZERO;
        if report.backs_off() {
            backoff = self.dice.jitter(self.backoff.after(history.failures));
            history.failures = history.failures.saturating_add(1);
        }
        let (delay, has_failed) = (report.next_pass_in(backoff), report.failures().next().is_some());
        if delay.is_none() || !has_failed {
            history.failures = 0;
        }
        let hold = report.retry_after().min(LONGEST_HOLD);
        history.not_before = (delay.is_some() && !hold.is_zero()).then(|| now + hold);
        if report.seen.is_none() && delay.is_none() && history.memory.is_empty() {
            history.echoes = Echoes::default();
        } else {
            history.echoes.learn(report.seen, report.echoes);
        }

        let Meanwhile { mut wanted, changes, bucket_was_lost } = *meanwhile;
        if bucket_was_lost {
            self.hand_over(key, record);
        }
        if report.overtaken {
            wanted.add(Cause::Conflict);
        }
        if !wanted.is_empty() {
            self.want(key, record, wanted, now);
        }
        changes.into_wakes().for_each(|wake| self.judge(key, record, &wake, now));
        if let Some(delay) = delay {
            self.counts.retried += 1;
            let cause = if has_failed { Cause::Retry } else { Cause::Timer };
            self.want_by(key, record, cause.into(), later(now, delay));
        }
    }
}

/// For a pass that starts before its timer.
fn without_timers(mut causes: Causes) -> Causes {
    causes.remove(Cause::Timer);
    causes.remove(Cause::Retry);
    causes
}

//! What faults do to replicas: ending them, replacing them, impairing them and letting them recover.

use std::time::Duration;

use super::{
    replica::{Condition, Life, Release},
    stage::Stage,
    state::{Sequel, State},
};

impl Stage {
    pub(super) fn play_sequel(&self, state: &mut State, sequel: Sequel) {
        state.stir();
        match sequel {
            Sequel::Replace(replica, release) => self.replace(state, replica, release),
            Sequel::Recover(life) => {
                let (next, what) = match state.condition_of(life) {
                    Some(Condition::CutOff) => (Condition::Running, Some("can reach its Leases again")),
                    Some(Condition::Frozen) => (Condition::Thawing, Some("thaws")),
                    Some(Condition::Thawing) => (Condition::Running, None),
                    Some(Condition::Running) | None => return,
                };
                state.replicas[life.replica].set_condition(next);
                what.into_iter().for_each(|what| state.say_of(life.replica, || what.into()));
                if next == Condition::Thawing {
                    state.sequels.push_front(sequel);
                }
                if what.is_some() {
                    state.await_election();
                }
                self.recovery.notify_waiters();
            }
        }
    }

    pub(super) fn restore(&self, state: &mut State) {
        let existing = Vec::from_iter(state.subjects.iter_mut().filter(|it| it.exists(&self.cluster)));
        self.cluster.recreate_all();
        existing.into_iter().for_each(|subject| subject.follow_restore(&self.cluster));
        // No Lease is left to wait for.
        state.holders.clear();
        state.lease_duration = Duration::ZERO;
        (0..state.replicas.len()).for_each(|replica| self.kill(state, replica));
    }

    /// Takes all replicas through these releases: one at a time, and beginning with `first` now.
    pub(super) fn roll_out(&self, state: &mut State, first: usize, releases: &[Release]) {
        let count = state.replicas.len();
        let mut turns = (releases.iter())
            .flat_map(|release| (first..first + count).map(move |replica| (replica % count, *release)));
        state.sequels.retain(|sequel| !matches!(sequel, Sequel::Replace(..)));
        if let Some((replica, release)) = turns.next() {
            self.replace(state, replica, release);
        }
        state.sequels.extend(turns.map(|(replica, release)| Sequel::Replace(replica, release)));
    }

    fn replace(&self, state: &mut State, replica: usize, release: Release) {
        (state.release, state.replicas[replica].release) = (release, release);
        state.say_of(replica, || match release {
            Release::First => "is rolled back to the first release".into(),
            Release::Next => "is upgraded to the next release".into(),
        });
        self.kill(state, replica);
    }

    pub(super) fn kill(&self, state: &mut State, replica: usize) {
        state.end_life(replica);
        self.alarm.notify_one();
    }
}

pub(super) fn impair(state: &mut State, life: Life, condition: Condition, what: &str) {
    let replica = &mut state.replicas[life.replica];
    replica.set_condition(condition);
    let text = format!("{} {what}, and its next call is held up", replica.name);
    state.say("FAULT", || text);
    state.sequels.push_back(Sequel::Recover(life));
    state.await_election();
}

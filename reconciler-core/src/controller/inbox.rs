//! What the watches have told, until the driver gets to it.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    env::SourceId,
    source::{Notice, Reach, Source},
};

/// Up to this many notices wait one by one. Beyond, those about one object are folded into one, so that a driver
/// that falls behind costs memory by the object and not by the event.
const UNFOLDED: usize = 1024;

#[derive(Debug)]
pub(super) struct Letter {
    /// `None` stands for the reconciled kind.
    pub(super) source: Option<SourceId>,
    pub(super) reach: Reach,
    pub(super) notice: Notice,
    /// It stands for several changes, and goes from the state before the first to that after the last.
    pub(super) is_folded: bool,
}

impl Letter {
    /// How far the watches of the reconciled kind had come before anybody listened.
    pub(super) fn of_positions(primary: &Source) -> impl Iterator<Item = Self> + use<> {
        let letter = |(reach, version)| Self {
            source: None,
            reach,
            notice: Notice::Reached(version),
            is_folded: false,
        };
        primary.positions().into_iter().map(letter)
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    letters: Mutex<Letters>,
    arrived: Notify,
}

#[derive(Default)]
struct Letters {
    in_order: VecDeque<Letter>,
    /// All came after those in order. The number says when each was last added to.
    folded: BTreeMap<(Option<SourceId>, Reach, Topic), (u64, Letter)>,
    count: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    /// By its UID, as the end of one is not undone by a namesake.
    Object(Box<str>),
    Position,
    Health,
    Rights,
}

impl Inbox {
    /// `id` is how its letters name `source`.
    pub(super) fn listen_to(self: &Arc<Self>, source: &Source, id: Option<SourceId>) {
        let inbox = Arc::downgrade(self);
        // It is gone once the controller has stopped.
        source.listen(Arc::new(move |reach, notice| {
            inbox.upgrade().iter().for_each(|it| it.put(id, reach, notice));
        }));
    }

    fn put(&self, source: Option<SourceId>, reach: &Reach, notice: &Notice) {
        let letter = Letter { source, reach: reach.clone(), notice: notice.clone(), is_folded: false };
        self.letters.lock().put(letter);
        self.arrived.notify_one();
    }

    /// Resolves when there may be something to take.
    pub(super) async fn arrived(&self) {
        self.arrived.notified().await;
    }

    /// Moves the oldest letters into `batch`, until that has `limit`.
    pub(super) fn take(&self, batch: &mut Vec<Letter>, limit: usize) {
        let mut letters = self.letters.lock();
        batch.extend(std::iter::from_fn(|| letters.next()).take(limit));
        if batch.len() >= limit {
            self.arrived.notify_one();
        }
    }
}

impl Letters {
    fn put(&mut self, mut letter: Letter) {
        if self.in_order.len() < UNFOLDED && self.folded.is_empty() {
            return self.in_order.push_back(letter);
        }
        let topic = match &letter.notice {
            Notice::Changed(change) => Topic::Object(change.object.uid().into()),
            Notice::Reached(_) => Topic::Position,
            Notice::Synced => Topic::Health,
            Notice::Forbidden => Topic::Rights,
        };
        let topic = (letter.source, letter.reach.clone(), topic);
        if let Some((_, Letter { notice: Notice::Changed(first), .. })) = self.folded.remove(&topic)
            && let Notice::Changed(last) = &mut letter.notice
        {
            last.previous = first.previous;
            // An object that has left a watch's selection comes back with its UID.
            last.refiled |= first.refiled || first.deleted;
            // A deletion that the watch showed itself stays witnessed.
            last.listed |= first.listed && !last.deleted;
            letter.is_folded = true;
        }
        self.count += 1;
        self.folded.insert(topic, (self.count, letter));
    }

    fn next(&mut self) -> Option<Letter> {
        if self.in_order.is_empty() && !self.folded.is_empty() {
            let mut folded = Vec::from_iter(mem::take(&mut self.folded).into_values());
            folded.sort_unstable_by_key(|(count, _)| *count);
            self.in_order = folded.into_iter().map(|(_, letter)| letter).collect();
        }
        let letter = self.in_order.pop_front();
        if letter.is_none() {
            self.in_order.shrink_to(UNFOLDED);
        }
        letter
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::RawObject, source::Change};

    #[test]
    fn a_flood_is_kept_by_the_object_and_loses_no_end() {
        let inbox = Inbox::default();
        let state = |uid, version: usize| RawObject::sample("a", uid, &version.to_string());
        let put = |uid, version, deleted| {
            let change = Change {
                object: state(uid, version),
                previous: Some(state(uid, version - 1)),
                deleted,
                listed: false,
                refiled: false,
            };
            inbox.put(None, &Reach::CLUSTER, &Notice::Changed(change));
        };
        (1..=50_000).for_each(|version| put("old", version, version == 50_000));
        (50_001..=60_000).for_each(|version| put("new", version, false));

        let mut batch = Vec::new();
        inbox.take(&mut batch, usize::MAX);
        let folded = batch.split_off(UNFOLDED).into_iter().map(|letter| match letter.notice {
            Notice::Changed(it) if letter.is_folded => {
                format!("{:?} {:?} {}", it.previous.unwrap(), it.object, it.deleted)
            }
            other => format!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(folded), ["ns/a@1024 ns/a@50000 true", "ns/a@50000 ns/a@60000 false"]);
    }

    #[test]
    fn an_object_that_left_and_came_back_wakes_the_searches_that_missed_it() {
        let (inbox, object) = (Inbox::default(), RawObject::sample("a", "a", "1"));
        (0..UNFOLDED).for_each(|_| inbox.put(None, &Reach::CLUSTER, &Notice::Synced));
        for deleted in [true, false] {
            let previous = deleted.then(|| object.clone());
            let change = Change { object: object.clone(), previous, deleted, listed: false, refiled: false };
            inbox.put(None, &Reach::CLUSTER, &Notice::Changed(change));
        }
        let mut batch = Vec::new();
        inbox.take(&mut batch, usize::MAX);
        assert!(matches!(&batch[UNFOLDED].notice, Notice::Changed(change) if change.refiled));
    }
}

//! Tells whether one store is at least as new as another, in another process.

use std::sync::Arc;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::{Ahead, Store};
use crate::api::{RawObject, Version};

/// A point in the history of the objects that a watch covers.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Milestone {
    pub(crate) version: Version,
    /// The objects at that version. A watch learns only the versions of its own events, and on an idle kind gets no
    /// bookmarks, so it may have these very objects and never come to that version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) content: Option<Checksum>,
}

/// Of a set of objects, in whatever order they came. Replicas of different releases must agree on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Checksum(u64);

impl Checksum {
    /// Adds `object`, or takes it out again.
    pub(crate) fn toggle(&mut self, object: &RawObject) {
        let digest =
            Md5::new().chain_update(object.uid()).chain_update("@").chain_update(object.version.as_str());
        self.0 ^= (u128::from_be_bytes(digest.finalize().into()) >> 64) as u64;
    }
}

impl Store {
    /// One that keeps its checksum, which only an election needs.
    pub(crate) fn comparable() -> Self {
        Self { checksum: Some(Checksum::default()), ..Self::default() }
    }

    /// This process may have written an object without telling the store, which so has no milestone until a list.
    pub(crate) fn missed_write(&mut self) {
        self.has_missed_write = true;
    }

    /// What we have deleted, or found gone, and the watch still has to show as that.
    pub(crate) fn deletions_ahead(&self) -> Vec<Arc<RawObject>> {
        let gone = self.ahead.values().filter_map(|ahead| match &ahead.value {
            Ahead::Gone(last) => Some(last),
            Ahead::Written(..) | Ahead::Unknown => None,
        });
        gone.cloned().collect()
    }

    pub(crate) fn is_yet_to_delete(&self, last: &RawObject) -> bool {
        self.watched(&last.key).is_some_and(|shown| shown.uid() == last.uid())
            || self.position.as_ref().is_none_or(|position| *position < last.version)
    }

    /// Covers all that the watch has shown and that we have written, apart from [deletions](Self::deletions_ahead).
    pub(crate) fn milestone(&self) -> Option<Milestone> {
        let version = self.position.clone().filter(|it| it.is_ordered() && !self.has_missed_write)?;
        let mut milestone = Milestone { version, content: self.checksum };
        for ahead in self.ahead.values() {
            match &ahead.value {
                Ahead::Written(object, _) if object.version > milestone.version => {
                    milestone = Milestone { version: object.version.clone(), content: None };
                }
                Ahead::Written(..) | Ahead::Gone(_) => {}
                Ahead::Unknown => return None,
            }
        }
        Some(milestone)
    }

    /// Whether the store is at `milestone` or beyond. If only its content says so, the watch may still tell of
    /// objects that came and went before it. Those are then ignored, and `skipped` is told up to where.
    pub(crate) fn attain(
        &mut self,
        Milestone { version, content }: &Milestone,
        skipped: impl FnOnce(Version),
    ) -> bool {
        let Some(position) = &self.position else { return false };
        if position >= version {
            return true;
        }
        // The end of an object that we have made is news to us, though neither side's content has it.
        let awaits_end = self.ahead.iter().any(|(key, ahead)| {
            matches!(&ahead.value, Ahead::Written(object, _)
                if object.version <= *version && self.watched(key).is_none_or(|shown| shown.uid() != object.uid()))
        });
        let is_same = position < version && content.is_some() && *content == self.checksum && !awaits_end;
        if is_same {
            self.watch_reached(version.clone());
            let watched = &self.watched;
            self.ahead.retain(|key, ahead| {
                !matches!(&ahead.value, Ahead::Gone(last) if last.version <= *version && watched.get(key).is_none())
            });
            self.skipped_to = Some(version.clone());
            skipped(version.clone());
        }
        is_same
    }

    /// Whether the store is past an event of this version without having seen it.
    pub(crate) fn has_skipped(&self, version: &Version) -> bool {
        self.skipped_to.as_ref().is_some_and(|skipped_to| version <= skipped_to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(objects: &[(&str, &str)], version: &str) -> Store {
        let mut store = Store::comparable();
        store.list_began();
        objects
            .iter()
            .for_each(|(name, version)| drop(store.list_showed(RawObject::sample(name, name, version))));
        store.list_ended(version.into());
        store
    }

    fn attains(store: &mut Store, other: &Store) -> bool {
        store.attain(&other.milestone().unwrap(), drop)
    }

    #[test]
    fn the_format_is_the_one_that_leases_have() {
        let milestone = listed(&[("a", "1"), ("b", "2")], "9").milestone();
        assert_eq!(
            serde_json::json!(milestone),
            serde_json::json!({"version": "9", "content": 8_798_585_154_774_724_570_u64})
        );
    }

    #[test]
    fn an_idle_watch_is_as_new_as_a_later_list_of_the_same_objects() {
        let (mut idle, later) = (listed(&[("a", "1")], "3"), listed(&[("a", "1")], "9"));
        assert!(attains(&mut idle, &later));
        assert!(idle.has_skipped(&"9".into()) && !idle.has_skipped(&"10".into()));
    }

    #[test]
    fn a_deletion_that_only_a_list_has_shown_must_be_seen() {
        let (mut behind, later) = (listed(&[("a", "1"), ("b", "2")], "3"), listed(&[("a", "1")], "9"));
        assert!(!attains(&mut behind, &later));
        behind.watch_showed(RawObject::sample("b", "b", "5"), true);
        assert!(attains(&mut behind, &later));
    }

    #[test]
    fn a_write_counts_before_its_echo_and_one_in_doubt_leaves_no_milestone() {
        let (mut other, mut writer) = (listed(&[("a", "1")], "3"), listed(&[("a", "1")], "3"));
        let written = RawObject::sample("a", "a", "5");
        writer.answered(&written);
        assert!(!attains(&mut other, &writer));
        other.watch_showed(written.clone(), false);
        assert!(attains(&mut other, &writer));
        writer.unanswered(&written.key);
        assert_eq!(writer.milestone(), None);
    }
}

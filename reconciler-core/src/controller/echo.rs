//! Tells the changes that a key's passes have made or seen from those that are news to it.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    api::{ObjectKey, Version},
    cache::Change,
    context::{Echo, Effect},
};

/// How many writes to one object are remembered. A filter may keep their echoes from us for good, and
/// a forgotten one costs only a pass.
const MAX_ECHOES: usize = 32;

/// A change that concerns a key, without the object.
pub(super) struct Wake {
    /// The change is to the key's own object.
    own: bool,
    uid: Box<str>,
    version: Version,
    deleted: bool,
    listed: bool,
    pub(super) debounce: Option<Duration>,
}

impl Wake {
    pub(super) fn new(change: &Change, own: bool, debounce: Option<Duration>) -> Self {
        let Change { object, deleted, listed, .. } = change;
        Self {
            own,
            uid: object.uid.clone(),
            version: object.version.clone(),
            deleted: *deleted,
            listed: *listed,
            debounce,
        }
    }
}

/// What the passes of one controller know that its watches may have yet to tell.
///
/// A key is forgotten once the watch has passed its last pass, unless a write to a child is remembered too.
pub(super) struct Knowledge {
    by_key: BTreeMap<ObjectKey, Known>,
    /// The watch of the reconciled kind has told of all up to here.
    told: Option<Version>,
    /// Another watch tells of the same objects at a pace of its own.
    is_watched_twice: bool,
}

impl Knowledge {
    pub(super) fn new(is_watched_twice: bool) -> Self {
        Self { by_key: BTreeMap::new(), told: None, is_watched_twice }
    }

    /// `None` during a list, which comes in no order and may go back in time.
    pub(super) fn watch_reached(&mut self, version: Option<Version>) {
        self.told = version.filter(|_| !self.is_watched_twice);
    }

    pub(super) fn learn(&mut self, key: &ObjectKey, seen: Option<Version>, echoes: Vec<Echo>) {
        self.by_key.entry(key.clone()).or_default().learn(seen, echoes);
    }

    pub(super) fn is_news(&mut self, key: &ObjectKey, wake: &Wake) -> bool {
        self.by_key.get_mut(key).is_none_or(|known| known.is_news(wake))
    }

    /// Call it when no change to `key` is left to judge.
    pub(super) fn tidy(&mut self, key: &ObjectKey) {
        if self.by_key.get(key).is_some_and(|known| known.is_spent(self.told.as_ref())) {
            self.forget(key);
        }
    }

    pub(super) fn forget(&mut self, key: &ObjectKey) {
        self.by_key.remove(key);
    }
}

#[derive(Default)]
struct Known {
    /// The version of the key's own object that the last pass ended with.
    seen: Option<Version>,
    /// By UID, oldest first: the writes that no watch has passed yet. One that was shown stays, as each
    /// declaration of the kind tells of it.
    echoes: BTreeMap<Box<str>, Vec<Effect>>,
}

impl Known {
    fn learn(&mut self, seen: Option<Version>, echoes: Vec<Echo>) {
        self.seen = seen;
        for Echo { uid, effect } in echoes {
            let effects = self.echoes.entry(uid).or_default();
            if effects.len() == MAX_ECHOES {
                effects.remove(0);
            }
            effects.push(effect);
        }
    }

    fn is_news(&mut self, wake: &Wake) -> bool {
        let is_echo = self.is_echo(wake);
        if !wake.own || wake.deleted {
            // A list skips what others did just before our write.
            return !is_echo || wake.listed;
        }
        // A list may come from a restored etcd, in which an older version is news.
        if wake.listed {
            self.seen.take_if(|seen| *seen != wake.version);
        }
        let is_seen = self.seen.as_ref().is_some_and(|seen| wake.version <= *seen);
        !is_echo && !is_seen
    }

    /// Whether all that a watch can tell after `told` is news.
    fn is_spent(&self, told: Option<&Version>) -> bool {
        let is_passed = |seen: &Version| seen.is_ordered() && told.is_some_and(|told| told >= seen);
        self.echoes.is_empty() && self.seen.as_ref().is_none_or(is_passed)
    }

    /// Also forgets the writes that `wake` has passed.
    fn is_echo(&mut self, wake: &Wake) -> bool {
        if wake.deleted {
            return self.echoes.remove(&wake.uid).is_some_and(|effects| effects.contains(&Effect::Deleted));
        }
        let Some(effects) = self.echoes.get_mut(&wake.uid) else { return false };
        effects.retain(|effect| !matches!(effect, Effect::Stored(version) if *version < wake.version));
        let is_echo = effects
            .iter()
            .any(|effect| matches!(effect, Effect::Stored(version) if *version == wake.version));
        if effects.is_empty() {
            self.echoes.remove(&wake.uid);
        }
        is_echo
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wake(own: bool, version: &str) -> Wake {
        Wake { own, uid: "u".into(), version: version.into(), deleted: false, listed: false, debounce: None }
    }

    #[test]
    fn only_what_follows_the_last_pass_is_news() {
        let mut known = Known::default();
        known.learn(Some("10".into()), Vec::new());
        assert_eq!(
            ["9", "10", "11"].map(|version| known.is_news(&wake(true, version))),
            [false, false, true]
        );
        assert!(known.is_news(&Wake { listed: true, ..wake(true, "3") }));
        assert!(known.is_news(&wake(true, "4")));
    }

    /// Whether a key whose pass ended at version 10 is still known when the watch has reached `told`.
    fn is_kept(mut knowledge: Knowledge, told: Option<&str>, echoes: Vec<Echo>) -> bool {
        let key = ObjectKey::cluster("a");
        knowledge.learn(&key, Some("10".into()), echoes);
        knowledge.watch_reached(told.map(Version::from));
        knowledge.tidy(&key);
        !knowledge.by_key.is_empty()
    }

    #[test]
    fn a_key_is_forgotten_only_when_no_echo_can_come() {
        let kept = [None, Some("9"), Some("10"), Some("11")]
            .map(|told| is_kept(Knowledge::new(false), told, vec![]));
        assert_eq!(kept, [true, true, false, false]);
        assert!(is_kept(Knowledge::new(true), Some("11"), vec![]));
        let of_a_child = Echo { uid: "child".into(), effect: Effect::Stored("3".into()) };
        assert!(is_kept(Knowledge::new(false), Some("11"), vec![of_a_child]));
    }

    #[test]
    fn a_change_to_a_child_next_to_our_own_is_news() {
        let mut known = Known::default();
        known.learn(None, vec![Echo { uid: "u".into(), effect: Effect::Stored("10".into()) }]);
        assert_eq!(
            ["9", "10", "11"].map(|version| known.is_news(&wake(false, version))),
            [true, false, true]
        );
        assert!(known.echoes.is_empty());
    }

    #[test]
    fn echoes_that_a_filter_keeps_from_us_do_not_pile_up() {
        let mut known = Known::default();
        for version in 1..=1000 {
            let effect = Effect::Stored(version.to_string().as_str().into());
            known.learn(None, vec![Echo { uid: "u".into(), effect }]);
        }
        assert_eq!(
            ["1", "999", "1000"].map(|version| known.is_news(&wake(false, version))),
            [true, false, false]
        );
    }
}

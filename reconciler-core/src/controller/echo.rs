//! Tells the changes that a key's passes have made or seen from those that are news to it.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    api::Version,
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

#[derive(Default)]
pub(super) struct Known {
    /// The version of the key's own object that the last pass ended with.
    seen: Option<Version>,
    /// By UID, oldest first: the writes that no watch has passed yet. One that was shown stays, as each
    /// declaration of the kind tells of it.
    echoes: BTreeMap<Box<str>, Vec<Effect>>,
}

impl Known {
    pub(super) fn learn(&mut self, seen: Option<Version>, echoes: Vec<Echo>) {
        self.seen = seen;
        for Echo { uid, effect } in echoes {
            let effects = self.echoes.entry(uid).or_default();
            if effects.len() == MAX_ECHOES {
                effects.remove(0);
            }
            effects.push(effect);
        }
    }

    pub(super) fn is_news(&mut self, wake: &Wake) -> bool {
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

//! Tells the changes that a key's passes have made or seen from those that are news to it.

use std::time::Duration;

use crate::{
    api::Version,
    cache::Change,
    context::{Echo, Effect},
};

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
    /// Writes that no watch has shown yet.
    echoes: Vec<Echo>,
}

impl Known {
    pub(super) fn learn(&mut self, seen: Option<Version>, echoes: Vec<Echo>) {
        self.seen = seen;
        self.echoes.extend(echoes);
    }

    pub(super) fn is_news(&mut self, wake: &Wake) -> bool {
        let is_shown = |effect: &Effect| match effect {
            Effect::Stored(version) => !wake.deleted && *version == wake.version,
            Effect::Deleted => wake.deleted,
        };
        let is_echo = self.echoes.iter().any(|echo| echo.uid == wake.uid && is_shown(&echo.effect));
        // Those that this change has passed will never be shown.
        self.echoes.retain(|echo| {
            let passed =
                wake.deleted || matches!(&echo.effect, Effect::Stored(version) if *version <= wake.version);
            echo.uid != wake.uid || !passed
        });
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
}

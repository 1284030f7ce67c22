//! The replies to our last writes. A watch repeats each byte for byte, and that copy need not be parsed again.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use crate::api::RawObject;

/// Some are never asked for: an echo can come first, and a write that changes nothing has none.
const KEPT: usize = 64;

#[derive(Default)]
pub(super) struct Replies {
    /// With a secret key, so that nobody can make up two texts with one digest.
    hasher: RandomState,
    latest: Mutex<VecDeque<Parsed>>,
}

struct Parsed {
    length: usize,
    digest: u64,
    /// The store keeps it until its echo, unless it omits parts of it.
    object: Weak<RawObject>,
}

impl Replies {
    /// `object` is what `json` parses to.
    pub(super) fn remember(&self, json: &[u8], object: &Arc<RawObject>) {
        let json = json.trim_ascii_end();
        let parsed =
            Parsed { length: json.len(), digest: self.hasher.hash_one(json), object: Arc::downgrade(object) };
        let mut latest = self.latest.lock();
        if latest.len() == KEPT {
            latest.pop_front();
        }
        latest.push_back(parsed);
    }

    /// The object of a watch's `line`, if that adds or modifies one and spells it as a reply did.
    pub(super) fn echoed_by(&self, line: &[u8]) -> Option<Arc<RawObject>> {
        let openings: [&[u8]; 2] = [br#"{"type":"MODIFIED","object":"#, br#"{"type":"ADDED","object":"#];
        let json = openings.into_iter().find_map(|it| line.strip_prefix(it))?.strip_suffix(b"}\n")?;
        // Most of what others write differs in length already.
        let has_length = |parsed: &Parsed| parsed.length == json.len();
        if !self.latest.lock().iter().any(has_length) {
            return None;
        }
        let digest = self.hasher.hash_one(json);
        let mut latest = self.latest.lock();
        let position = latest.iter().position(|parsed| has_length(parsed) && parsed.digest == digest)?;
        latest.remove(position)?.object.upgrade()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(version: usize) -> String {
        format!(r#"{{"metadata":{{"name":"a","resourceVersion":"{version}"}}}}"#)
    }

    fn reply(replies: &Replies, version: usize) -> Arc<RawObject> {
        let (body, object) = (json(version) + "\n", Arc::new(RawObject::parse(json(version)).unwrap()));
        replies.remember(body.as_bytes(), &object);
        object
    }

    fn line(type_: &str, version: usize) -> Vec<u8> {
        format!("{{\"type\":\"{type_}\",\"object\":{}}}\n", json(version)).into()
    }

    #[test]
    fn only_a_whole_line_that_adds_or_modifies_the_same_text_is_an_echo() {
        let replies = Replies::default();
        let objects = [1, 2].map(|version| reply(&replies, version));
        let mut cut = line("MODIFIED", 1);
        cut.truncate(cut.len() - 2);
        for other in [line("MODIFIED", 3), line("DELETED", 1), line("BOOKMARK", 1), cut] {
            assert!(replies.echoed_by(&other).is_none(), "{}", other.escape_ascii());
        }
        assert!(Arc::ptr_eq(&replies.echoed_by(&line("MODIFIED", 2)).unwrap(), &objects[1]));
        assert!(Arc::ptr_eq(&replies.echoed_by(&line("ADDED", 1)).unwrap(), &objects[0]));
    }

    #[test]
    fn replies_without_an_echo_keep_no_object_and_do_not_pile_up() {
        let replies = Replies::default();
        let objects = Vec::from_iter((1..=1000).map(|version| reply(&replies, version)));
        assert_eq!(replies.latest.lock().len(), KEPT);
        assert!(replies.echoed_by(&line("MODIFIED", 1000)).is_some());
        drop(objects);
        assert!(replies.echoed_by(&line("MODIFIED", 999)).is_none());
    }
}

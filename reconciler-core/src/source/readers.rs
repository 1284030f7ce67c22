//! What each object's last pass read of one source, to wake it when that changes.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, btree_map::Entry::Occupied},
};

use kube::core::{Selector, SelectorExt};

use super::store::Change;
use crate::api::ObjectKey;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Query {
    Named(ObjectKey),
    Matching {
        namespace: Option<String>,
        selector: Selector,
    },
    /// Their changes reach the reader as their owner. It is noted for when the kind recovers.
    Children,
}

#[derive(Default)]
pub(super) struct Readers {
    reads: BTreeMap<ObjectKey, Reads>,
    by_name: BTreeMap<ObjectKey, BTreeSet<ObjectKey>>,
    by_selector: BTreeMap<Option<String>, BTreeMap<ObjectKey, Vec<Selector>>>,
}

#[derive(Default)]
struct Reads {
    earlier: Vec<Query>,
    this_pass: Vec<Query>,
}

impl Readers {
    /// Must come before the read itself, so that no change falls between the two.
    pub(super) fn track(&mut self, reader: &ObjectKey, query: Query) {
        self.index(reader, &query);
        self.reads.entry(reader.clone()).or_default().this_pass.push(query);
    }

    pub(super) fn contains(&self, reader: &ObjectKey) -> bool {
        self.reads.contains_key(reader)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.reads.is_empty()
    }

    /// Forgets what the pass that has just ended did not read again.
    pub(super) fn end_pass(&mut self, reader: &ObjectKey) {
        let Some(Reads { earlier, mut this_pass }) = self.reads.remove(reader) else { return };
        if earlier != this_pass {
            earlier.into_iter().for_each(|query| self.unindex(reader, query));
            this_pass.iter().for_each(|query| self.index(reader, query));
        }
        if !this_pass.is_empty() {
            this_pass.shrink_to_fit();
            self.reads.insert(reader.clone(), Reads { earlier: this_pass, this_pass: Vec::new() });
        }
    }

    /// `skips_states` says that the object had other states in between, which may have matched any selector.
    pub(super) fn of(&self, change: &Change, skips_states: bool) -> BTreeSet<ObjectKey> {
        let key = &change.object.key;
        let mut readers = self.by_name.get(key).cloned().unwrap_or_default();
        // An object that stops matching is a change to the result too.
        let states = change.previous.iter().chain([&change.object]);
        let labels = LazyCell::new(|| Vec::from_iter(states.map(|state| state.labels())));
        let concerns =
            |selector: &Selector| skips_states || labels.iter().any(|labels| selector.matches(labels));
        for namespace in [None, key.namespace().map(str::to_owned)] {
            let selectors = self.by_selector.get(&namespace).into_iter().flatten();
            readers.extend(
                selectors.filter(|(_, all)| all.iter().any(concerns)).map(|(reader, _)| reader.clone()),
            );
        }
        readers
    }

    /// Those whose reads may have reached into `namespace`, or into any.
    pub(super) fn within(&self, namespace: Option<&str>) -> Vec<ObjectKey> {
        let reaches = |reader: &ObjectKey, query: &Query| {
            let asked = match query {
                Query::Named(key) => key.namespace(),
                Query::Matching { namespace, .. } => namespace.as_deref(),
                Query::Children => reader.namespace(),
            };
            namespace.is_none() || asked.is_none() || asked == namespace
        };
        let reading = self.reads.iter().filter(|(reader, reads)| {
            reads.earlier.iter().chain(&reads.this_pass).any(|query| reaches(reader, query))
        });
        reading.map(|(reader, _)| reader.clone()).collect()
    }

    fn index(&mut self, reader: &ObjectKey, query: &Query) {
        match query {
            Query::Named(key) => {
                self.by_name.entry(key.clone()).or_default().insert(reader.clone());
            }
            Query::Matching { namespace, selector } => {
                let readers = self.by_selector.entry(namespace.clone()).or_default();
                let selectors = readers.entry(reader.clone()).or_default();
                if !selectors.contains(selector) {
                    selectors.push(selector.clone());
                }
            }
            Query::Children => {}
        }
    }

    fn unindex(&mut self, reader: &ObjectKey, query: Query) {
        match query {
            Query::Named(key) => {
                if let Occupied(mut readers) = self.by_name.entry(key) {
                    readers.get_mut().remove(reader);
                    if readers.get().is_empty() {
                        readers.remove();
                    }
                }
            }
            Query::Matching { namespace, .. } => {
                if let Occupied(mut readers) = self.by_selector.entry(namespace) {
                    readers.get_mut().remove(reader);
                    if readers.get().is_empty() {
                        readers.remove();
                    }
                }
            }
            Query::Children => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::RawObject;

    fn relabelled(from: &str, to: &str) -> Change {
        let tier = |tier| {
            let metadata =
                json!({"name": "a", "namespace": "ns", "resourceVersion": "1", "labels": {"tier": tier}});
            RawObject::from_metadata(&metadata)
        };
        Change { object: tier(to), previous: Some(tier(from)), deleted: false, listed: false }
    }

    fn web_in(namespace: &str) -> Query {
        Query::Matching {
            namespace: Some(namespace.into()),
            selector: Selector::from_iter([("tier", "web")]),
        }
    }

    #[test]
    fn a_selector_sees_objects_enter_and_leave_in_its_namespace() {
        let (mut readers, reader) = (Readers::default(), ObjectKey::cluster("reader"));
        readers.track(&reader, web_in("ns"));
        readers.track(&ObjectKey::cluster("elsewhere"), web_in("other"));
        assert_eq!(readers.of(&relabelled("db", "web"), false), [reader.clone()].into());
        assert_eq!(readers.of(&relabelled("web", "db"), false), [reader].into());
        assert!(readers.of(&relabelled("db", "db"), false).is_empty());
        assert_eq!(readers.of(&relabelled("db", "db"), true).len(), 1);
    }

    #[test]
    fn a_read_lasts_until_a_pass_ends_without_it() {
        let (mut readers, reader) = (Readers::default(), ObjectKey::cluster("reader"));
        readers.track(&reader, Query::Named(ObjectKey::namespaced("ns", "a")));
        readers.track(&reader, web_in("ns"));
        readers.end_pass(&reader);
        assert_eq!(readers.of(&relabelled("db", "db"), false).len(), 1);
        readers.end_pass(&reader);
        assert!(readers.reads.is_empty() && readers.by_name.is_empty() && readers.by_selector.is_empty());
    }
}

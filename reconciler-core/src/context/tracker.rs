//! Remembers what each object's last pass read, to wake it when that changes.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, btree_map::Entry::Occupied},
};

use kube::core::{Selector, SelectorExt};

use crate::{api::ObjectKey, cache::Change};

/// The position of a declaration among those of its controller.
pub(crate) type SourceId = usize;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Query {
    Named(ObjectKey),
    Matching {
        namespace: Option<String>,
        selector: Selector,
    },
    /// Their changes reach the reader as their owner. It is noted for when the kind recovers.
    Children,
}

#[derive(Default)]
pub(crate) struct Tracker {
    reads: BTreeMap<ObjectKey, Reads>,
    by_name: BTreeMap<(SourceId, ObjectKey), BTreeSet<ObjectKey>>,
    by_selector: BTreeMap<(SourceId, Option<String>), BTreeMap<ObjectKey, Vec<Selector>>>,
}

#[derive(Default)]
struct Reads {
    earlier: Vec<(SourceId, Query)>,
    this_pass: Vec<(SourceId, Query)>,
}

impl Tracker {
    /// Must come before the read itself, so that no change falls between the two.
    pub(crate) fn track(&mut self, reader: &ObjectKey, source: SourceId, query: Query) {
        self.index(reader, source, &query);
        self.reads.entry(reader.clone()).or_default().this_pass.push((source, query));
    }

    /// Forgets what the pass that has just ended did not read again.
    pub(crate) fn end_pass(&mut self, reader: &ObjectKey) {
        let Some(Reads { earlier, this_pass }) = self.reads.remove(reader) else { return };
        if earlier != this_pass {
            earlier.into_iter().for_each(|(source, query)| self.unindex(reader, source, query));
            this_pass.iter().for_each(|(source, query)| self.index(reader, *source, query));
        }
        if !this_pass.is_empty() {
            self.reads.insert(reader.clone(), Reads { earlier: this_pass, this_pass: Vec::new() });
        }
    }

    pub(crate) fn readers(&self, source: SourceId, change: &Change) -> BTreeSet<ObjectKey> {
        let key = &change.object.key;
        let mut readers = self.by_name.get(&(source, key.clone())).cloned().unwrap_or_default();
        // An object that stops matching is a change to the result too.
        let states = change.previous.iter().chain([&change.object]);
        let labels = LazyCell::new(|| Vec::from_iter(states.map(|state| state.labels())));
        let concerns = |selector: &Selector| labels.iter().any(|labels| selector.matches(labels));
        for namespace in [None, key.namespace().map(str::to_owned)] {
            let selectors = self.by_selector.get(&(source, namespace)).into_iter().flatten();
            readers.extend(
                selectors.filter(|(_, all)| all.iter().any(concerns)).map(|(reader, _)| reader.clone()),
            );
        }
        readers
    }

    pub(crate) fn all_readers(&self, source: SourceId) -> Vec<ObjectKey> {
        let reading =
            |reads: &Reads| reads.earlier.iter().chain(&reads.this_pass).any(|(read, _)| *read == source);
        self.reads.iter().filter(|(_, reads)| reading(reads)).map(|(reader, _)| reader.clone()).collect()
    }

    fn index(&mut self, reader: &ObjectKey, source: SourceId, query: &Query) {
        match query {
            Query::Named(key) => {
                self.by_name.entry((source, key.clone())).or_default().insert(reader.clone());
            }
            Query::Matching { namespace, selector } => {
                let readers = self.by_selector.entry((source, namespace.clone())).or_default();
                let selectors = readers.entry(reader.clone()).or_default();
                if !selectors.contains(selector) {
                    selectors.push(selector.clone());
                }
            }
            Query::Children => {}
        }
    }

    fn unindex(&mut self, reader: &ObjectKey, source: SourceId, query: Query) {
        match query {
            Query::Named(key) => {
                if let Occupied(mut readers) = self.by_name.entry((source, key)) {
                    readers.get_mut().remove(reader);
                    if readers.get().is_empty() {
                        readers.remove();
                    }
                }
            }
            Query::Matching { namespace, .. } => {
                if let Occupied(mut readers) = self.by_selector.entry((source, namespace)) {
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
        let (mut tracker, reader) = (Tracker::default(), ObjectKey::cluster("reader"));
        tracker.track(&reader, 0, web_in("ns"));
        tracker.track(&ObjectKey::cluster("elsewhere"), 0, web_in("other"));
        assert_eq!(tracker.readers(0, &relabelled("db", "web")), [reader.clone()].into());
        assert_eq!(tracker.readers(0, &relabelled("web", "db")), [reader].into());
        assert!(tracker.readers(0, &relabelled("db", "db")).is_empty());
        assert!(tracker.readers(1, &relabelled("web", "web")).is_empty());
    }

    #[test]
    fn a_read_lasts_until_a_pass_ends_without_it() {
        let (mut tracker, reader) = (Tracker::default(), ObjectKey::cluster("reader"));
        tracker.track(&reader, 0, Query::Named(ObjectKey::namespaced("ns", "a")));
        tracker.track(&reader, 0, web_in("ns"));
        tracker.end_pass(&reader);
        assert_eq!(tracker.readers(0, &relabelled("db", "db")).len(), 1);
        tracker.end_pass(&reader);
        assert!(tracker.reads.is_empty() && tracker.by_name.is_empty() && tracker.by_selector.is_empty());
    }
}

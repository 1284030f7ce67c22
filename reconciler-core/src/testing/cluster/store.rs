//! The objects, their recent history, and who is watching them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Bound,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::Value;

use super::{
    catalog::Kind,
    managers::Managers,
    object::{Object, entries},
    refusal::{Refusal, Result},
    watch::Watcher,
    wire,
};

/// How many changes a watch or a paged list can look back on.
pub(super) const HISTORY: usize = 4096;

/// `<resource>/<namespace>/<name>`, which sorts as lists do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(String);

impl Key {
    pub(super) fn new(resource: &str, namespace: &str, name: &str) -> Self {
        Self([resource, "/", namespace, "/", name].concat())
    }

    /// What the keys of a collection start with. An empty `namespace` stands for all.
    pub(super) fn prefix(resource: &str, namespace: &str) -> String {
        if namespace.is_empty() { [resource, "/"].concat() } else { Self::new(resource, namespace, "").0 }
    }

    pub(super) fn resource(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

/// One version of an object. It is serialized at most once, however many replies and events show it.
pub(super) struct Stored {
    pub(super) key: Key,
    /// Without `managedFields`.
    pub(super) value: Value,
    pub(super) managers: Managers,
    json: OnceLock<Bytes>,
}

impl Stored {
    pub(super) fn new(key: Key, value: Value, managers: Managers) -> Self {
        Self { key, value, managers, json: OnceLock::new() }
    }

    pub(super) fn edited(&self, edit: impl FnOnce(&mut Value)) -> Self {
        let mut value = self.value.clone();
        edit(&mut value);
        Self::new(self.key.clone(), value, self.managers.clone())
    }

    /// A copy in the version of `kind`.
    pub(super) fn value_as(&self, kind: &Kind) -> Value {
        let mut value = self.value.clone();
        value.set("apiVersion", kind.api_version.as_str());
        value
    }

    pub(super) fn json(&self) -> Bytes {
        self.json.get_or_init(|| self.encode(&self.value)).clone()
    }

    /// Serializes `value`, some form of this object, with this object's `managedFields`.
    pub(super) fn encode(&self, value: &Value) -> Bytes {
        let json = if self.managers.is_empty() {
            wire::encode(value)
        } else {
            let metadata = With(value.meta(), "managedFields", &self.managers);
            wire::encode(&With(value, "metadata", metadata))
        };
        json.into()
    }
}

/// A map with one field set, without a copy of it.
struct With<'a, T>(&'a Value, &'static str, T);

impl<T: Serialize> Serialize for With<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (field, value) in entries(self.0).filter(|(field, _)| *field != self.1) {
            map.serialize_entry(field, value)?;
        }
        map.serialize_entry(self.1, &self.2)?;
        map.end()
    }
}

#[derive(Clone)]
pub(super) struct Change {
    pub(super) revision: u64,
    pub(super) key: Key,
    pub(super) before: Option<Arc<Stored>>,
    pub(super) after: Option<Arc<Stored>>,
}

/// What a backup holds.
#[derive(Clone)]
pub(super) struct Contents {
    objects: BTreeMap<String, Arc<Stored>>,
    dependents: BTreeMap<String, BTreeSet<Key>>,
    revision: u64,
}

#[derive(Default)]
pub(super) struct Store {
    objects: BTreeMap<String, Arc<Stored>>,
    /// By the UID of the owner.
    dependents: BTreeMap<String, BTreeSet<Key>>,
    revision: u64,
    /// One change for each of the latest revisions.
    history: VecDeque<Change>,
    uncollected: VecDeque<Change>,
    watchers: Vec<Watcher>,
}

impl Store {
    pub(super) fn new() -> Self {
        Self::default()
    }

    pub(super) fn revision(&self) -> u64 {
        self.revision
    }

    pub(super) fn get(&self, key: &Key) -> Option<Arc<Stored>> {
        self.objects.get(key.as_str()).cloned()
    }

    pub(super) fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Arc<Stored>> {
        self.after(prefix, prefix)
    }

    /// The objects under `prefix` whose key is greater than `start`.
    pub(super) fn after<'a>(
        &'a self,
        prefix: &'a str,
        start: &str,
    ) -> impl Iterator<Item = &'a Arc<Stored>> + use<'a> {
        let range = self.objects.range::<str, _>((Bound::Excluded(start), Bound::Unbounded));
        range.take_while(move |(key, _)| key.starts_with(prefix)).map(|(_, stored)| stored)
    }

    pub(super) fn dependents(&self, owner_uid: &str) -> impl Iterator<Item = Arc<Stored>> + use<'_> {
        self.dependents.get(owner_uid).into_iter().flatten().filter_map(|key| self.get(key))
    }

    /// Stores `object` under the next `resourceVersion`.
    pub(super) fn put(&mut self, mut object: Stored) -> Arc<Stored> {
        object.value.meta_mut().set("resourceVersion", (self.revision + 1).to_string());
        let object = Arc::new(object);
        let before = self.objects.insert(object.key.0.clone(), Arc::clone(&object));
        self.record(object.key.clone(), before, Some(Arc::clone(&object)));
        object
    }

    pub(super) fn remove(&mut self, key: &Key) {
        if let Some(before) = self.objects.remove(key.as_str()) {
            self.record(key.clone(), Some(before), None);
        }
    }

    fn record(&mut self, key: Key, before: Option<Arc<Stored>>, after: Option<Arc<Stored>>) {
        for owner in before.iter().flat_map(|it| it.value.owners()) {
            if let Some(keys) = self.dependents.get_mut(owner.text("uid")) {
                keys.remove(&key);
                if keys.is_empty() {
                    self.dependents.remove(owner.text("uid"));
                }
            }
        }
        for owner in after.iter().flat_map(|it| it.value.owners()) {
            self.dependents.entry(owner.text("uid").to_owned()).or_default().insert(key.clone());
        }
        self.revision += 1;
        let change = Change { revision: self.revision, key, before, after };
        self.watchers.retain(|watcher| watcher.tell(&change));
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(change.clone());
        self.uncollected.push_back(change);
    }

    /// The changes after `revision`, oldest first.
    pub(super) fn changes_since(&self, revision: u64) -> Result<impl Iterator<Item = &Change>> {
        let oldest = self.revision - self.history.len() as u64;
        let seen = revision.checked_sub(oldest).ok_or_else(|| Refusal::expired(revision, oldest))?;
        Ok(self.history.iter().skip(usize::try_from(seen).unwrap_or(usize::MAX)))
    }

    /// The oldest change that the garbage collector has not seen.
    pub(super) fn next_uncollected(&mut self) -> Option<Change> {
        self.uncollected.pop_front()
    }

    pub(super) fn forget_uncollected(&mut self) {
        self.uncollected.clear();
    }

    pub(super) fn subscribe(&mut self, watcher: Watcher) {
        self.watchers.retain(Watcher::is_open);
        self.watchers.push(watcher);
    }

    pub(super) fn end_watches(&mut self, resource: &str) {
        self.watchers.retain(|watcher| watcher.resource() != resource);
    }

    pub(super) fn contents(&self) -> Contents {
        Contents {
            objects: self.objects.clone(),
            dependents: self.dependents.clone(),
            revision: self.revision,
        }
    }

    pub(super) fn restore(&mut self, Contents { objects, dependents, revision }: Contents) {
        *self = Self { objects, dependents, revision, ..Self::default() };
    }

    pub(super) fn compact(&mut self) {
        // A revision of its own puts even a watcher that had seen everything behind.
        self.revision += 1;
        self.history.clear();
        self.watchers.clear();
    }
}

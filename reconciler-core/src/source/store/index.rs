//! Finds the keys of a store by something other than their names.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry::Occupied};

use crate::api::{ObjectKey, RawObject};

/// What objects are looked up by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Index {
    /// The UID of the controller.
    Controller,
    /// The key of each annotation by which an owner holds it.
    Hold,
    /// Each label, as [`Index::label`] spells it.
    Label,
}

impl Index {
    pub(crate) fn label(key: &str, value: &str) -> String {
        format!("{key}={value}")
    }

    pub(super) fn terms(self, object: &RawObject) -> Vec<String> {
        match self {
            Self::Controller => object.controller.iter().map(|owner| owner.uid.clone()).collect(),
            Self::Hold => object.holds().into_keys().collect(),
            Self::Label => object.labels().iter().map(|(key, value)| Self::label(key, value)).collect(),
        }
    }
}

/// The keys under each term of one index.
#[derive(Default)]
pub(super) struct Keys(BTreeMap<String, BTreeSet<ObjectKey>>);

impl Keys {
    pub(super) fn with(&self, term: &str) -> impl Iterator<Item = &ObjectKey> + use<'_> {
        self.0.get(term).into_iter().flatten()
    }

    /// `old` and `new` are states of one key.
    pub(super) fn replace(&mut self, index: Index, old: Option<&RawObject>, new: Option<&RawObject>) {
        let Some(RawObject { key, .. }) = new.or(old) else { return };
        let [old, new] = [old, new].map(|state| state.map(|object| index.terms(object)).unwrap_or_default());
        if old == new {
            return;
        }
        for term in old {
            if let Occupied(mut keys) = self.0.entry(term) {
                keys.get_mut().remove(key);
                if keys.get().is_empty() {
                    keys.remove();
                }
            }
        }
        for term in new {
            self.0.entry(term).or_default().insert(key.clone());
        }
    }
}

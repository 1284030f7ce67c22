//! Reads of declared kinds. Reading is subscribing.

use std::{collections::BTreeMap, sync::Arc};

use kube::core::Selector;

use super::{Context, Query, Source, SourceId, misuse, step_failure};
use crate::{
    Failure,
    api::{Kind, Object, ObjectKey, RawObject},
    cache::{Health, Store},
};

/// What a hook wants to do with a kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Read,
    Own,
}

impl<K: Object> Context<K> {
    /// Reads an object from the cache: in the hook's own namespace, unless `T` is cluster-scoped.
    ///
    /// The hook runs again when that object changes, appears or goes, until a pass no longer reads it.
    /// Whatever was written as a `T` through a context is seen at once, except by another declaration that
    /// has a field selector. An object outside the declaration's selectors reads as `None`.
    ///
    /// # Errors
    ///
    /// If the controller does not declare `T` in that namespace, if `T` is forbidden or not installed,
    /// and if the object does not fit `T`.
    pub async fn get<T: Object>(&self, name: &str) -> Result<Option<T>, Failure> {
        let kind = Kind::of::<T>();
        if kind.namespaced && self.subject.key.namespace().is_none() {
            return Err(misuse(format!(
                "a cluster-scoped object must say where to read a {}: use get_in",
                kind.name()
            )));
        }
        self.get_in(self.subject.key.namespace().unwrap_or_default(), name).await
    }

    /// As [`get`](Self::get), in another namespace.
    pub async fn get_in<T: Object>(&self, namespace: &str, name: &str) -> Result<Option<T>, Failure> {
        let kind = Kind::of::<T>();
        let key = ObjectKey::new(kind.namespaced.then_some(namespace), name);
        for (id, source) in self.declared(&kind, Use::Read, key.namespace())? {
            if let Some(object) = self.read(id, source, &key).await? {
                return Ok(Some(decode(&object)?));
            }
        }
        Ok(None)
    }

    /// As [`get`](Self::get), for the objects that match `selector`, in the order of their keys. The
    /// hook of a cluster-scoped object gets those of all namespaces that are declared.
    pub async fn list<T: Object>(&self, selector: &Selector) -> Result<Vec<T>, Failure> {
        self.list_in(self.subject.key.namespace(), selector).await
    }

    /// As [`list`](Self::list), in another namespace, or with `None` in all that are declared.
    pub async fn list_in<T: Object>(
        &self,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Result<Vec<T>, Failure> {
        let kind = Kind::of::<T>();
        let namespace = namespace.filter(|_| kind.namespaced);
        let mut found = BTreeMap::new();
        for (id, source) in self.declared(&kind, Use::Read, namespace)? {
            let query =
                Query::Matching { namespace: namespace.map(str::to_owned), selector: selector.clone() };
            self.env.tracker.lock().track(&self.subject.key, id, query);
            let objects = source.read_all(|store| store.keys_in(namespace)).await?;
            found.extend(objects.into_iter().filter(|o| o.matches(selector)).map(|o| (o.key.clone(), o)));
        }
        found.values().map(|object| decode(object)).collect()
    }

    pub(super) async fn read(
        &self,
        id: SourceId,
        source: &Source,
        key: &ObjectKey,
    ) -> Result<Option<Arc<RawObject>>, Failure> {
        self.env.tracker.lock().track(&self.subject.key, id, Query::Named(key.clone()));
        source.require_synced()?;
        source.read(key).await
    }

    /// The declarations of `kind` that reach into `namespace`; at least one.
    pub(super) fn declared(
        &self,
        kind: &Kind,
        wanted: Use,
        namespace: Option<&str>,
    ) -> Result<Vec<(SourceId, &Source)>, Failure> {
        let of_kind =
            |source: &Source| source.cache.scope.kind == *kind && (source.owned || wanted == Use::Read);
        let reaches = |source: &Source| namespace.is_none() || source.cache.scope.covers(namespace);
        let sources = &self.env.sources;
        let declared: Vec<_> = sources.iter().enumerate().filter(|(_, s)| of_kind(s) && reaches(s)).collect();
        if !declared.is_empty() {
            return Ok(declared);
        }
        let name = if kind.metadata_only {
            format!("PartialObjectMeta<{}>", kind.name())
        } else {
            kind.name().into()
        };
        let call = if wanted == Use::Own { "owns" } else { "reads" };
        Err(misuse(match namespace.filter(|_| sources.iter().any(of_kind)) {
            Some(namespace) => format!(
                "{name} is not declared in the namespace {namespace:?}: add `.{call}(Watch::<{name}>::new().namespace({namespace:?}))` to the controller"
            ),
            None => {
                format!("{name} is not declared: add `.{call}(Watch::<{name}>::new())` to the controller")
            }
        }))
    }
}

impl Source {
    pub(super) async fn read_all<Keys: IntoIterator<Item = ObjectKey, IntoIter: Send>>(
        &self,
        keys: impl FnOnce(&Store) -> Keys,
    ) -> Result<Vec<Arc<RawObject>>, Failure> {
        self.require_synced()?;
        let keys = keys(&self.cache.store()).into_iter();
        let mut objects = Vec::new();
        for key in keys {
            objects.extend(self.read(&key).await?);
        }
        Ok(objects)
    }

    async fn read(&self, key: &ObjectKey) -> Result<Option<Arc<RawObject>>, Failure> {
        let failed =
            |error| step_failure(format!("read {} {key}", self.cache.scope.kind.name()), "ReadFailed", error);
        self.api.read(key).await.map_err(failed)
    }

    fn require_synced(&self) -> Result<(), Failure> {
        match self.cache.health() {
            Health::Synced => Ok(()),
            Health::Starting => {
                Err(Failure::waiting("Syncing", format!("{} is being listed", self.cache.scope.kind)))
            }
            Health::Unreachable(problem) | Health::Refused(problem) => {
                Err(Failure::from(problem).reason("KindUnavailable"))
            }
        }
    }
}

/// Permanent, because a pass follows when the object changes.
pub(crate) fn decode<T: Object>(object: &RawObject) -> Result<T, Failure> {
    object.decode().map_err(|error| Failure::from(error).reason("DecodeFailed").permanent())
}

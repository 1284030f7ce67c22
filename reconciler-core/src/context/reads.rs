//! Reads of declared kinds. Reading is subscribing.

use std::collections::BTreeMap;

use kube::core::Selector;

use super::Context;
use crate::{
    api::{Kind, Object, ObjectKey},
    env::Use,
    failures::{decode, misuse},
    outcome::Failure,
};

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
        for (_, declared) in self.env.declarations(&kind, Use::Read, key.namespace())? {
            if let Some(object) = declared.source.get_for(&self.subject.key, &key).await? {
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
        for (_, declared) in self.env.declarations(&kind, Use::Read, namespace)? {
            let objects = declared.source.list_for(&self.subject.key, namespace, selector).await?;
            found.extend(objects.into_iter().map(|object| (object.key.clone(), object)));
        }
        found.values().map(|object| decode(object)).collect()
    }
}

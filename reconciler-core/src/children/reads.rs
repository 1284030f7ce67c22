//! What an owner reads of other kinds, whether they are its children or not.

use std::{collections::BTreeMap, sync::Arc};

use kube::core::Selector;

use super::family::Family;
use crate::{
    api::{Kind, ObjectKey, RawObject},
    env::Use,
    failures::misuse,
    outcome::Failure,
};

impl<'a> Family<'a> {
    /// Where a read of `kind` goes that names no namespace.
    pub(crate) fn own_namespace(self, kind: &Kind) -> Result<&'a str, Failure> {
        match self.owner.key.namespace() {
            None if kind.namespaced => Err(misuse(format!(
                "a cluster-scoped object must say where to read a {}: use get_in",
                kind.name()
            ))),
            namespace => Ok(namespace.unwrap_or_default()),
        }
    }

    pub(crate) async fn get(
        self,
        kind: &Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<RawObject>>, Failure> {
        let key = ObjectKey::new(kind.namespaced.then_some(namespace), name);
        for (_, declared) in self.declarations_of(kind, Use::Read, key.namespace())? {
            if let Some(object) = declared.source.get_for(&self.owner.key, &key).await? {
                return Ok(Some(object));
            }
        }
        Ok(None)
    }

    /// In the order of their keys.
    pub(crate) async fn list(
        self,
        kind: &Kind,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> Result<Vec<Arc<RawObject>>, Failure> {
        let namespace = namespace.filter(|_| kind.namespaced);
        let mut found = BTreeMap::new();
        for (_, declared) in self.declarations_of(kind, Use::Read, namespace)? {
            let objects = declared.source.list_for(&self.owner.key, namespace, selector).await?;
            for object in objects {
                found.entry(object.key.clone()).or_insert(object);
            }
        }
        Ok(found.into_values().collect())
    }
}

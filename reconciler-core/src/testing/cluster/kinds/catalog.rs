//! The kinds of one cluster: built in, defined by a CRD, or learned from the first object stored.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    builtin::BUILTINS,
    crd::Definition,
    kind::{CRDS, Kind, api_version, resource_name, split_api_version},
    webhooks::Webhooks,
};
use crate::testing::cluster::{
    protocol::{
        object::Object,
        refusal::{Refusal, Result},
    },
    schema::model::SCHEMALESS,
};

#[derive(Clone)]
pub(crate) struct Catalog {
    /// Whether only what is installed is served.
    pub(crate) is_strict: bool,
    /// By CRD name. A deleted CRD stays, with no version.
    pub(crate) defined: BTreeMap<String, Definition>,
    /// Unregistered kinds of which an object has been stored, by resource.
    pub(crate) learned: BTreeMap<String, Arc<Kind>>,
    pub(crate) webhooks: Webhooks,
}

impl Catalog {
    pub(crate) fn new(is_strict: bool) -> Self {
        Self { is_strict, defined: BTreeMap::new(), learned: BTreeMap::new(), webhooks: Webhooks::default() }
    }

    pub(crate) fn find(&self, group: &str, version: &str, plural: &str) -> Result<Arc<Kind>> {
        let (resource, api_version) = (resource_name(group, plural), api_version(group, version));
        if let Some(definition) = self.defined.get(&resource) {
            let kind = definition.versions.iter().find(|it| it.api_version == api_version);
            let kind = kind.ok_or_else(Refusal::no_such_path)?;
            kind.conversion
                .iter()
                .filter(|it| it.storage != api_version)
                .try_for_each(|it| it.versions().map(drop))?;
            return Ok(Arc::clone(kind));
        }
        let kind = match self.learned.get(&resource) {
            Some(kind) => Arc::clone(kind),
            None => self.find_builtin(group, version, plural)?,
        };
        if kind.api_version == api_version {
            return Ok(kind);
        }
        Ok(Arc::new(Kind { api_version, schema: Arc::clone(&SCHEMALESS), ..Kind::clone(&kind) }))
    }

    /// Unless the cluster is strict, this falls back on another version, and then on an unregistered kind.
    fn find_builtin(&self, group: &str, version: &str, plural: &str) -> Result<Arc<Kind>> {
        let mut versions = BUILTINS.iter().filter(|it| it.path == plural && it.group == group);
        let preferred = versions.next();
        let builtin = preferred.into_iter().chain(versions).find(|it| it.version == version);
        match (builtin, preferred) {
            (None, _) if self.is_strict => Err(Refusal::no_such_path()),
            (_, Some(preferred)) if self.is_strict && preferred.version != version => {
                Err(Refusal::unimplemented(format_args!("converting {plural} from {}", preferred.version)))
            }
            (Some(it), _) | (_, Some(it)) => {
                it.kind(self.is_strict).ok_or_else(|| Refusal::unimplemented(plural))
            }
            (None, None) => Ok(Arc::new(Kind::unregistered(group, version, plural))),
        }
    }

    /// The resource that an owner reference points into, and whether it is namespaced.
    pub(crate) fn locate(&self, api_version: &str, name: &str) -> Option<(String, bool)> {
        let (group, _) = split_api_version(api_version);
        let mut custom = self.defined.values().flat_map(|it| &it.versions).chain(self.learned.values());
        match custom.find(|kind| kind.name == name && kind.group == group) {
            Some(kind) => Some((kind.resource.clone(), kind.namespaced?)),
            None => (BUILTINS.iter().find(|it| it.name == name && it.group == group))
                .map(|it| (resource_name(group, it.path), it.namespaced)),
        }
    }

    /// Takes note of what `object`, which is about to be stored, says about kinds.
    pub(crate) fn learn(&mut self, kind: &Kind, object: &Value) {
        if kind.resource == CRDS {
            self.learned.remove(object.name());
            self.defined.insert(object.name().to_owned(), Definition::of(object, &self.webhooks));
        } else if kind.name.is_empty() {
            let (name, namespaced) = (object.text("kind").to_owned(), Some(!object.namespace().is_empty()));
            self.learned.insert(kind.resource.clone(), Arc::new(Kind { name, namespaced, ..kind.clone() }));
        }
    }

    pub(crate) fn withdraw(&mut self, crd_name: &str) {
        self.defined.insert(crd_name.to_owned(), Definition::default());
    }
}

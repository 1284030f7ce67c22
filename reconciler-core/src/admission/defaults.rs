//! Defaults on an object's JSON, for where its Rust type is not at hand.

use std::{borrow::Cow, sync::Arc};

use serde_json::Value;

use crate::{
    api::{Kind, Object, RawObject, overlay},
    failures::caught,
    outcome::Failure,
    validation::Policy,
};

/// Changes only what `set_defaults` changes, so unknown fields survive. An object that does not fit the type is left
/// alone, for whoever decodes it to report.
pub(super) fn set_defaults<K: Object>(policy: Policy<K>, json: &mut Value) -> Result<(), Failure> {
    caught(|| {
        let Ok(object) = K::deserialize(&*json) else { return Ok(()) };
        // Through text, because a tree that is made directly has the `f32` 0.1 as 0.10000000149.
        let tree = |object: &K| serde_json::from_slice(&serde_json::to_vec(object)?);
        let before = tree(&object)?;
        overlay(json, &before, &tree(&policy.defaulted(Cow::Owned(object)))?);
        Ok(())
    })
}

type SetDefaults = dyn Fn(&mut Value) -> Result<(), Failure> + Send + Sync;

/// The defaults of the kinds that an operator reconciles, for the objects of those kinds that it reads.
#[derive(Clone, Default)]
pub(crate) struct Defaults(Vec<(Kind, Arc<SetDefaults>)>);

impl Defaults {
    pub(crate) fn of<K: Object>(policy: Policy<K>) -> Self {
        let erased = |_| (Kind::of::<K>(), Arc::new(move |json: &mut Value| set_defaults(policy, json)) as _);
        Self(Vec::from_iter(policy.set_defaults.map(erased)))
    }

    pub(crate) fn add(&mut self, others: &Self) {
        self.0.extend(others.0.iter().cloned());
    }

    /// `object` with its defaults, if `kind` has any. Most operators have none, and never ask for the kind.
    pub(crate) fn apply(
        &self,
        kind: impl Fn() -> Kind,
        object: &RawObject,
    ) -> Result<Option<RawObject>, Failure> {
        let Some((_, set_defaults)) = self.0.iter().find(|(known, _)| *known == kind()) else {
            return Ok(None);
        };
        let mut json = object.to_value();
        set_defaults(&mut json)?;
        Ok(Some(RawObject::parse(json.to_string())?))
    }
}

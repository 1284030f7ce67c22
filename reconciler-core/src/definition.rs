//! What the derive says about a kind.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::{
    conditions::{ConditionSet, Lifecycle},
    validation::Policy,
};

/// The keys of `#[reconciler(..)]`, as values.
#[doc(hidden)]
pub struct Definition<K> {
    pub finalizer: FinalizerName,
    pub lazy_finalizer: bool,
    pub former_finalizers: &'static [&'static str],
    pub status: StatusWrites,
    /// The key of the class annotation.
    pub class: Option<&'static str>,
    pub conditions: Option<Lifecycle<K>>,
    pub policy: Policy<K>,
    pub crd: Option<fn() -> CustomResourceDefinition>,
    pub default_columns: bool,
    pub default_status: bool,
}

/// What the derive says about a kind's CRD.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CrdRecipe {
    /// Known where the derive stands beside `CustomResource`.
    pub(crate) generate: Option<fn() -> CustomResourceDefinition>,
    /// What the columns show.
    pub(crate) conditions: Option<ConditionSet>,
    /// The columns are added even beside the kind's own.
    pub(crate) default_columns: bool,
    pub(crate) default_status: bool,
}

impl<K> Definition<K> {
    pub(crate) fn crd_recipe(&self) -> CrdRecipe {
        CrdRecipe {
            generate: self.crd,
            conditions: self.conditions.as_ref().map(Lifecycle::set),
            default_columns: self.default_columns,
            default_status: self.default_status,
        }
    }
}

#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinalizerName {
    /// `<plural>.<group>/finalizer`.
    Default,
    Named(&'static str),
    None,
}

/// When status is written on deletion, and whether at all.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusWrites {
    /// Before the release if our finalizer is the last one, else after it.
    Ordered,
    First,
    Never,
}

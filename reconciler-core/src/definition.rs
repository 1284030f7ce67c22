//! What the derive says about a kind.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::conditions::Lifecycle;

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
    pub crd: Option<fn() -> CustomResourceDefinition>,
}

/// What the derive says about a kind's CRD.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CrdRecipe {
    /// Known where the derive stands beside `CustomResource`.
    pub(crate) generate: Option<fn() -> CustomResourceDefinition>,
    /// The name of the happy condition, where the kind has conditions.
    pub(crate) happy_condition: Option<&'static str>,
}

impl<K> Definition<K> {
    pub(crate) fn crd_recipe(&self) -> CrdRecipe {
        CrdRecipe { generate: self.crd, happy_condition: self.conditions.as_ref().map(Lifecycle::happy) }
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

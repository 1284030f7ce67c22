//! Kubernetes operators from two methods.
//!
//! Put [`#[derive(GenReconciler)]`](macro@GenReconciler) on a CRD's spec, and implement [`ReconcileKind`]
//! and [`FinalizeKind`]. The [`Controller`] does the rest: finalizers, status, conditions, events and
//! retries. An [`Operator`] runs several controllers, on one replica or many.

mod admission;
mod api;
mod backoff;
mod children;
mod claim;
mod clock;
mod conditions;
mod context;
mod controller;
mod definition;
mod env;
mod error;
pub mod external;
mod failures;
mod kind;
mod operator;
mod outcome;
mod pass;
mod protection;
mod source;
mod status;
#[cfg(feature = "testing")]
pub mod testing;
mod text;
mod validation;
mod writer;

pub use api::{Object, ObjectKey, add_finalizer, client, client_from, remove_finalizer};
pub use children::{child_name, content_digest};
pub use conditions::{
    Condition, ConditionStatus, Conditions, ConditionsMut, HasConditions, Severity, StoredCondition,
};
pub use context::{Context, Dynamic, FinalizeKind, ReconcileKind};
pub use controller::{Controller, Watch};
pub use error::Error;
pub use kind::{GenReconciler, Hooks};
#[cfg(feature = "cli")]
pub use operator::Cli;
pub use operator::{Election, Manifests, Operator, Problem, ProblemKind, offline_client};
#[cfg(feature = "metrics")]
pub use operator::{Metrics, Probes};
pub use outcome::{Failure, Outcome};
/// The version of `prometheus-client` whose registry [`Metrics::registry`] takes.
#[cfg(feature = "metrics")]
pub use prometheus_client;
pub use protection::Reference;
pub use reconciler_derive::GenReconciler;
pub use validation::{FieldErrors, SetDefaults, Validate};

/// What nearly every operator names.
pub mod prelude {
    pub use crate::{
        Condition, Context, Failure, FinalizeKind, GenReconciler, HasConditions, Hooks, Outcome,
        ReconcileKind,
    };
}

/// What the derive's output names. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use kube::CustomResourceExt;

    pub use crate::{
        conditions::private::*,
        definition::*,
        pass::{Finalized, Finalizes, NotFinalized},
        validation::Policy,
    };
}

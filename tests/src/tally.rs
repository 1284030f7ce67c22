//! A kind for tests of replicas, shared with the `replica` program.

use kube::CustomResource;
use reconciler_core::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A number for the operator to copy into the status.
#[derive(CustomResource, GenReconciler, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "operator.example.com", version = "v1", kind = "Tally", namespaced, status = "TallyStatus")]
#[kube(doc = "A number for the operator to copy into the status.")]
#[reconciler(no_finalizer)]
pub struct TallySpec {
    /// The number.
    pub wanted: u32,
    /// Its passes take long, so that whatever happens to a replica happens in mid-pass.
    #[serde(default)]
    pub slow: bool,
}

/// What the last pass stored.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct TallyStatus {
    /// The number.
    pub counted: u32,
    /// The replica that ran the pass.
    pub by: String,
}

//! The kind as it was first released, with no rules.

use kube::CustomResource;
use reconciler_core::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{VolumeStatus, Volumes};

/// A disk.
#[derive(CustomResource, GenReconciler, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1alpha1", kind = "Volume", namespaced, status = "VolumeStatus")]
#[reconciler(conditions)]
pub struct VolumeSpec {
    /// In GiB.
    pub size: i64,
    /// What kind of disk it is.
    pub class: Option<String>,
    /// Whether the disk outlives this object.
    #[serde(default)]
    pub keep: bool,
}

impl ReconcileKind<Volume> for Volumes {
    async fn reconcile_kind(&self, volume: &mut Volume, _: &Context<Volume>) -> Result<Outcome, Failure> {
        volume.status.get_or_insert_default().capacity = Some(volume.spec.size);
        volume.conditions_mut().mark_true(VolumeCondition::Ready);
        Ok(Outcome::Done)
    }
}

impl FinalizeKind<Volume> for Volumes {
    async fn finalize_kind(&self, volume: &mut Volume, ctx: &Context<Volume>) -> Result<Outcome, Failure> {
        ctx.event(if volume.spec.keep { "Retained" } else { "Erased" }, "the object is deleted");
        Ok(Outcome::Done)
    }
}

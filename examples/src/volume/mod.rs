//! Volumes: validation, defaults, and a field that was renamed from `keep` to `retain`.
//!
//! A real project has one release in its code at a time. Here [`releases`] has all four, side by side.

pub mod releases;
pub mod v1alpha1;

use kube::CustomResource;
use reconciler_core::{FieldErrors, SetDefaults, Validate, prelude::*};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const CLASSES: [&str; 2] = ["fast", "standard"];

/// A disk.
#[derive(CustomResource, GenReconciler, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Volume", namespaced, status = "VolumeStatus")]
#[reconciler(conditions, validate, defaults)]
pub struct VolumeSpec {
    /// In GiB. It can only grow.
    pub size: i64,
    /// `fast`, or by default `standard`. It cannot be changed.
    pub class: Option<String>,
    /// Whether the disk outlives this object.
    #[serde(default)]
    pub retain: bool,
    /// The key that encrypts it. `v1alpha1` has no such field.
    pub key: Option<String>,
}

/// The state of a volume, in both versions.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeStatus {
    /// `Ready`.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The generation that this status is about.
    pub observed_generation: Option<i64>,
    /// In GiB.
    pub capacity: Option<i64>,
}

impl Validate for Volume {
    fn validate(&self, old: Option<&Self>, errors: &mut FieldErrors) {
        if self.spec.size < 1 {
            errors.invalid("spec.size", "must be at least 1");
        } else if old.is_some_and(|old| self.spec.size < old.spec.size) {
            errors.forbidden("spec.size", "a volume cannot shrink");
        }
        if self.spec.class.as_deref().is_some_and(|class| !CLASSES.contains(&class)) {
            errors.not_supported("spec.class", CLASSES);
        }
        errors.immutable("spec.class", old.map(|old| &old.spec.class), &self.spec.class);
        if self.spec.size > 1000 && !self.spec.retain {
            errors.warning("spec.retain", "a large volume is deleted with this object unless this is set");
        }
    }
}

impl SetDefaults for Volume {
    fn set_defaults(&mut self) {
        self.spec.class.get_or_insert("standard".into());
    }
}

/// The hooks. They stand in for a storage system.
pub struct Volumes;

impl ReconcileKind<Volume> for Volumes {
    async fn reconcile_kind(&self, volume: &mut Volume, _: &Context<Volume>) -> Result<Outcome, Failure> {
        volume.status.get_or_insert_default().capacity = Some(volume.spec.size);
        volume.conditions_mut().mark_true(VolumeCondition::Ready);
        Ok(Outcome::Done)
    }
}

impl FinalizeKind<Volume> for Volumes {
    async fn finalize_kind(&self, volume: &mut Volume, ctx: &Context<Volume>) -> Result<Outcome, Failure> {
        ctx.event(if volume.spec.retain { "Retained" } else { "Erased" }, "the object is deleted");
        Ok(Outcome::Done)
    }
}

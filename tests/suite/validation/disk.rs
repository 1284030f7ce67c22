//! A kind with rules and defaults, and hooks that note what they get.

use std::sync::Arc;

use kube::{CustomResource, ResourceExt};
use reconciler_core::{Controller, FieldErrors, SetDefaults, Validate, prelude::*};
use reconciler_tests::World;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Mutex;

#[derive(CustomResource, GenReconciler, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "validation.example.com", version = "v1", kind = "Disk", namespaced, status = "DiskStatus")]
#[reconciler(conditions(Attached), validate, defaults)]
pub struct DiskSpec {
    pub size: i64,
    pub class: Option<String>,
    pub note: Option<String>,
    #[serde(default)]
    pub mounts: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskStatus {
    #[serde(default)]
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

impl Validate for Disk {
    fn validate(&self, old: Option<&Self>, errors: &mut FieldErrors) {
        match self.spec.note.as_deref() {
            Some("panic in validate") => panic!("the rule broke"),
            Some("hang") => loop {
                std::thread::park();
            },
            _ => {}
        }
        if self.spec.size < 1 {
            errors.invalid("spec.size", "must be at least 1");
        }
        match self.spec.class.as_deref() {
            Some("standard" | "fast") => {}
            Some("legacy") => errors.warning("spec.class", "legacy will go"),
            _ => errors.not_supported("spec.class", ["fast", "standard"]),
        }
        for (index, mount) in self.spec.mounts.iter().enumerate() {
            if !mount.starts_with('/') {
                errors.invalid(format_args!("spec.mounts[{index}]"), "must be absolute");
            }
        }
        errors.immutable("spec.class", old.map(|old| &old.spec.class), &self.spec.class);
    }
}

impl SetDefaults for Disk {
    fn set_defaults(&mut self) {
        assert_ne!(self.spec.note.as_deref(), Some("panic in defaults"), "the default broke");
        self.spec.class.get_or_insert("standard".into());
    }
}

pub fn disk(name: &str, size: i64) -> Disk {
    Disk::new(name, DiskSpec { size, ..DiskSpec::default() })
}

pub fn is_ready(disk: &Disk) -> bool {
    disk.conditions().is_ready()
}

/// Lines such as `reconcile a standard`.
#[derive(Clone, Default)]
pub struct Disks(Arc<Mutex<Vec<String>>>);

impl Disks {
    pub fn controller(&self, world: &World) -> Controller<Disk> {
        Disk::controller(world.operator.clone(), self.clone()).namespace(&world.namespace)
    }

    pub fn note(&self, who: &str, disk: &Disk) {
        let class = disk.spec.class.as_deref().unwrap_or("unset");
        self.0.lock().unwrap().push(format!("{who} {} {class}", disk.name_any()));
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

impl ReconcileKind<Disk> for Disks {
    async fn reconcile_kind(&self, disk: &mut Disk, ctx: &Context<Disk>) -> Result<Outcome, Failure> {
        self.note("reconcile", disk);
        if let Some(other) = disk.annotations().get("reads") {
            ctx.get::<Disk>(other).await?.iter().for_each(|other| self.note("get", other));
        }
        if disk.annotations().contains_key("detached") {
            disk.conditions_mut().mark_false(DiskCondition::Attached, "Detached", "");
        } else {
            disk.conditions_mut().mark_true(DiskCondition::Attached);
        }
        Ok(Outcome::Done)
    }
}

impl FinalizeKind<Disk> for Disks {
    async fn finalize_kind(&self, disk: &mut Disk, _: &Context<Disk>) -> Result<Outcome, Failure> {
        self.note("finalize", disk);
        Ok(Outcome::Done)
    }
}

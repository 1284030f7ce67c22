//! The kind that both operators reconcile, and the work that both do.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use reconciler_core::GenReconciler;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

pub const WORKERS: u16 = 16;
pub const FINALIZER: &str = "bench.example.com/cleanup";

#[derive(CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "bench.example.com", version = "v1", kind = "Item", namespaced, status = "ItemStatus")]
#[reconciler(finalizer = "bench.example.com/cleanup", conditions)]
pub struct ItemSpec {
    pub revision: i64,
    pub payload: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct ItemStatus {
    #[serde(default)]
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

/// The body of every hook.
#[derive(Default)]
pub struct Work {
    pub takes: Duration,
    pub calls: AtomicU64,
    pub first_call: Notify,
}

impl Work {
    pub async fn call(&self) {
        if self.calls.fetch_add(1, Ordering::Relaxed) == 0 {
            self.first_call.notify_one();
        }
        if !self.takes.is_zero() {
            tokio::time::sleep(self.takes).await;
        }
    }
}

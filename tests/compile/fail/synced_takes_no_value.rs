use reconciler_core::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(kube::CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Bucket", schema = "disabled", status = "BucketStatus")]
#[reconciler(conditions(Provisioned), synced = false)]
struct BucketSpec {}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
struct BucketStatus {
    conditions: Vec<Condition>,
    observed_generation: Option<i64>,
}

fn main() {
    let mut bucket = Bucket::new("logs", BucketSpec {});
    bucket.conditions_mut().mark_true(BucketCondition::Provisioned);
}

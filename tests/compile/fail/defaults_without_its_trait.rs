use reconciler_core::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(kube::CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Bucket", schema = "disabled")]
#[reconciler(defaults)]
struct BucketSpec {}

fn main() {}

//! Storage buckets in a cloud: conditions, and a delete that takes two steps.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    time::Duration,
};

use kube::CustomResource;
use reconciler_core::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

/// A storage bucket.
#[derive(CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Bucket", namespaced, status = "BucketStatus")]
#[reconciler(conditions(Provisioned))]
pub struct BucketSpec {
    /// Where the data is kept.
    pub region: String,
}

/// The state of a bucket.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BucketStatus {
    /// `Provisioned`, and `Ready`, which follows it.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The generation that this status is about.
    pub observed_generation: Option<i64>,
    /// Where the bucket is served.
    pub url: Option<String>,
}

/// The hooks.
#[derive(Default)]
pub struct Buckets {
    cloud: Cloud,
}

impl ReconcileKind<Bucket> for Buckets {
    async fn reconcile_kind(&self, bucket: &mut Bucket, ctx: &Context<Bucket>) -> Result<Outcome, Failure> {
        let url = self.cloud.ensure(ctx.token(), &bucket.spec.region).await?;
        bucket.status.get_or_insert_default().url = Some(url);
        bucket.conditions_mut().mark_true(BucketCondition::Provisioned);
        Ok(Outcome::Done)
    }

    fn on_failure(&self, _: &Bucket, failure: Failure) -> Failure {
        match failure.downcast_ref::<NoSuchRegion>() {
            Some(_) => failure.reason("BadRegion").permanent(),
            None => failure,
        }
    }
}

impl FinalizeKind<Bucket> for Buckets {
    async fn finalize_kind(&self, bucket: &mut Bucket, ctx: &Context<Bucket>) -> Result<Outcome, Failure> {
        if self.cloud.still_deleting(ctx.token()).await {
            bucket.conditions_mut().mark_false(
                BucketCondition::Provisioned,
                "Deleting",
                "the bucket is being emptied",
            );
            return Ok(Outcome::Requeue(Duration::from_millis(300)));
        }
        bucket.status.get_or_insert_default().url = None;
        bucket.conditions_mut().mark_false(BucketCondition::Provisioned, "Deleted", "the bucket is gone");
        Ok(Outcome::Done)
    }
}

/// Stands in for a cloud's SDK.
#[derive(Default)]
struct Cloud(Mutex<BTreeMap<String, Contents>>);

#[derive(PartialEq)]
enum Contents {
    InUse,
    Emptying,
}

#[derive(Debug, thiserror::Error)]
#[error("there is no region {0:?}")]
struct NoSuchRegion(String);

impl Cloud {
    async fn ensure(&self, id: &str, region: &str) -> Result<String, NoSuchRegion> {
        if !["eu", "us"].contains(&region) {
            return Err(NoSuchRegion(region.to_owned()));
        }
        self.0.lock().await.insert(id.to_owned(), Contents::InUse);
        Ok(format!("https://{region}.storage.example.com/{id}"))
    }

    /// The first call starts to empty the bucket, and the second deletes it.
    async fn still_deleting(&self, id: &str) -> bool {
        let mut buckets = self.0.lock().await;
        let Entry::Occupied(mut bucket) = buckets.entry(id.to_owned()) else { return false };
        if bucket.insert(Contents::Emptying) == Contents::InUse {
            return true;
        }
        bucket.remove();
        false
    }
}

//! A kind whose passes write nothing, so that filling a server with it is all that takes time.

use std::sync::Arc;

use kube::{Client, CustomResource};
use reconciler_core::{Controller, prelude::*};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "growth.example.com", version = "v1", kind = "Item", namespaced)]
#[reconciler(no_finalizer, skip_status)]
pub struct ItemSpec {
    padding: String,
}

/// With 1 KiB of spec.
pub fn items(numbers: std::ops::Range<usize>) -> impl Iterator<Item = Item> {
    numbers.map(|n| Item::new(&format!("item-{n}"), ItemSpec { padding: "x".repeat(1024) }))
}

struct Reporter(Arc<dyn Fn(&Item) + Send + Sync>);

impl ReconcileKind<Item> for Reporter {
    async fn reconcile_kind(&self, item: &mut Item, _: &Context<Item>) -> Result<Outcome, Failure> {
        (self.0)(item);
        Ok(Outcome::Done)
    }
}

/// Its hook calls `report`, and nothing else.
pub fn reporting(
    client: Client,
    namespace: &str,
    report: impl Fn(&Item) + Send + Sync + 'static,
) -> Controller<Item> {
    Item::controller(client, Reporter(Arc::new(report))).namespace(namespace)
}

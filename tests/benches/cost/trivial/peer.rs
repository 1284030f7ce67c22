//! The same operator on kube, tuned as its documentation advises: a cache without `managedFields`, predicates
//! that keep its own status writes from waking it, and a status patch only when the status has changed.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::Patch,
    runtime::{
        Controller, Predicate, WatchStreamExt,
        controller::{Action, Config},
        finalizer::{self, Event, finalizer},
        predicates, reflector, watcher,
    },
};
use serde_json::json;

use super::item::{Item, ItemStatus};
use crate::work::{FINALIZER, WORKERS, Work};

struct State {
    client: Client,
    work: Arc<Work>,
}

async fn reconcile(item: Arc<Item>, state: Arc<State>) -> Result<Action, finalizer::Error<kube::Error>> {
    let api = Api::namespaced(state.client.clone(), &item.namespace().unwrap_or_default());
    finalizer(&api, FINALIZER, item, async |event| {
        state.work.call().await;
        match event {
            Event::Apply(item) => set_ready(&api, &item, "True", "Ready").await,
            Event::Cleanup(item) => set_ready(&api, &item, "False", "Deleted").await,
        }
    })
    .await
}

async fn set_ready(api: &Api<Item>, item: &Item, status: &str, reason: &str) -> kube::Result<Action> {
    let old =
        item.status.as_ref().and_then(|status| status.conditions.first()).filter(|old| old.status == status);
    let ready = Condition {
        type_: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message: String::new(),
        observed_generation: item.metadata.generation,
        last_transition_time: old
            .map_or_else(|| Time(Timestamp::now()), |old| old.last_transition_time.clone()),
    };
    let status = ItemStatus { conditions: vec![ready], observed_generation: item.metadata.generation };
    if item.status.as_ref() != Some(&status) {
        api.patch_status(&item.name_any(), &Default::default(), &Patch::Merge(json!({"status": status})))
            .await?;
    }
    Ok(Action::await_change())
}

pub async fn run(client: Client, work: Arc<Work>) -> anyhow::Result<()> {
    let (store, writer) = reflector::store();
    let items = watcher(Api::<Item>::all(client.clone()), watcher::Config::default())
        .default_backoff()
        .modify(|item| item.metadata.managed_fields = None)
        .reflect(writer)
        .applied_objects()
        // `finalizer()` relies on being woken by its own patch.
        .predicate_filter(predicates::generation.combine(predicates::finalizers), Default::default());
    Controller::for_stream(items, store)
        .with_config(Config::default().concurrency(WORKERS))
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), Arc::new(State { client, work }))
        .for_each(async |_| {})
        .await;
    Ok(())
}

//! The peer's watches, and which of their events start a pass.

use std::{
    collections::{HashMap, HashSet},
    fmt::Debug,
    future::ready,
    hash::BuildHasher,
    sync::{Arc, Mutex, PoisonError},
};

use futures::{Stream, TryStreamExt};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{
    Api, Client, ResourceExt,
    runtime::{
        Predicate, WatchStreamExt, predicates,
        reflector::ObjectRef,
        watcher::{self, Event, watcher},
    },
};
use reconciler_core::Object;

use super::readiness;
use crate::real::app::{App, MANAGED_BY};

pub trait Flow<T>: Stream<Item = watcher::Result<T>> + Send + 'static {}

impl<T, S: Stream<Item = watcher::Result<T>> + Send + 'static> Flow<T> for S {}

pub fn all<T: Object + Debug>(client: &Client) -> impl Flow<Event<T>> + use<T> {
    pruned(client, watcher::Config::default())
}

pub fn ours<T: Object + Debug>(client: &Client) -> impl Flow<Event<T>> + use<T> {
    pruned(client, watcher::Config::default().labels(&[MANAGED_BY.0, MANAGED_BY.1].join("=")))
}

fn pruned<T: Object + Debug>(client: &Client, config: watcher::Config) -> impl Flow<Event<T>> + use<T> {
    watcher(Api::<T>::all(client.clone()), config)
        .default_backoff()
        .modify(|it| it.meta_mut().managed_fields = None)
}

/// Those that may be drift, or change what an app's status shows. kube's `predicate_filter` would drop deletions.
pub fn deployment_changes(events: impl Flow<Event<Deployment>>) -> impl Flow<Deployment> {
    let mut seen = HashMap::new();
    let mut counts = move |event: &Event<Deployment>| match event {
        Event::Apply(it) | Event::InitApply(it) => {
            let updated = it.status.as_ref().and_then(|status| status.updated_replicas);
            let state = seen.hasher().hash_one((it.metadata.generation, it.labels(), updated, readiness(it)));
            seen.insert(it.uid(), state) != Some(state)
        }
        Event::Delete(it) => {
            seen.remove(&it.uid());
            true
        }
        Event::Init | Event::InitDone => false,
    };
    events.try_filter(move |event| ready(counts(event))).touched_objects()
}

/// The names of the apps that read each ConfigMap. One that has moved on to another gets a pass too many.
#[derive(Clone, Default)]
pub struct Readers(Arc<Mutex<HashMap<ObjectRef<ConfigMap>, HashSet<String>>>>);

impl Readers {
    /// Those that call for a pass. The index follows all of them.
    pub fn app_changes<S: Flow<Event<App>>>(&self, events: S) -> impl Flow<App> + use<S> {
        let readers = self.clone();
        events
            .inspect_ok(move |event| readers.note(event))
            .applied_objects()
            // `finalizer()` relies on being woken by its own patch.
            .predicate_filter(predicates::generation.combine(predicates::finalizers), Default::default())
    }

    pub fn of(&self, config: &ConfigMap) -> Vec<ObjectRef<App>> {
        let (index, namespace) = (self.0.lock().unwrap_or_else(PoisonError::into_inner), config.namespace());
        let names = index.get(&ObjectRef::from_obj(config)).into_iter().flatten();
        names.map(|name| ObjectRef::new(name).within(namespace.as_deref().unwrap_or_default())).collect()
    }

    fn note(&self, event: &Event<App>) {
        let (Event::Apply(app) | Event::InitApply(app) | Event::Delete(app)) = event else { return };
        let mut index = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let config = ObjectRef::new(&app.spec.config_map).within(&app.namespace().unwrap_or_default());
        let names = index.entry(config).or_default();
        if matches!(event, Event::Delete(_)) {
            names.remove(&app.name_any());
        } else {
            names.insert(app.name_any());
        }
    }
}

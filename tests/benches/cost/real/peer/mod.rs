//! The same operator on kube, tuned: `owns` and `watches` with an index, predicates on every watch that a pass
//! changes, caches without `managedFields`, server-side apply, and a status patch only when the status has changed.

mod children;
mod wakes;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Secret, Service},
    },
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    core::PartialObjectMeta,
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        events::{Event, EventType, Recorder},
        finalizer::{self, finalizer},
        reflector::{self, ObjectRef, Store},
    },
};
use md5::{Digest, Md5};
use serde_json::json;

use self::{
    children::Children,
    wakes::{Readers, all, deployment_changes, ours},
};
use super::app::{App, AppStatus};
use crate::work::{FINALIZER, MANAGER, WORKERS, Work};

struct State {
    client: Client,
    work: Arc<Work>,
    recorder: Recorder,
    configs: Store<ConfigMap>,
    children: Children,
}

/// A condition's status, reason and message.
type Mark = (&'static str, &'static str, String);

/// As each apply answers with the child, none is cached, and of two kinds only the metadata is watched.
pub async fn run(client: Client, work: Arc<Work>) -> anyhow::Result<()> {
    let watching = |controller: Controller<App>| {
        controller
            .owns_stream(deployment_changes(ours(&client)))
            .owns_stream(ours::<PartialObjectMeta<Service>>(&client).touched_objects())
            .owns_stream(ours::<PartialObjectMeta<Secret>>(&client).touched_objects())
    };
    control(client.clone(), work, Children::default(), watching).await
}

/// Caches the children, and applies only those that differ from their manifest.
pub async fn run_caching(client: Client, work: Arc<Work>) -> anyhow::Result<()> {
    let (deployments, services, secrets) = (reflector::store(), reflector::store(), reflector::store());
    let children =
        Children { deployments: Some(deployments.0), services: Some(services.0), secrets: Some(secrets.0) };
    let watching = |controller: Controller<App>| {
        controller
            .owns_stream(deployment_changes(ours(&client).reflect(deployments.1)))
            .owns_stream(ours::<Service>(&client).reflect(services.1).touched_objects())
            .owns_stream(ours::<Secret>(&client).reflect(secrets.1).touched_objects())
    };
    control(client.clone(), work, children, watching).await
}

async fn control(
    client: Client,
    work: Arc<Work>,
    children: Children,
    watching_children: impl FnOnce(Controller<App>) -> Controller<App>,
) -> anyhow::Result<()> {
    let ((apps, app_writer), (configs, config_writer)) = (reflector::store(), reflector::store());
    let readers = Readers::default();
    let controller = Controller::for_stream(readers.app_changes(all(&client).reflect(app_writer)), apps)
        .with_config(Config::default().concurrency(WORKERS))
        .watches_stream(all::<ConfigMap>(&client).reflect(config_writer).touched_objects(), move |it| {
            readers.of(&it)
        })
        .reconcile_all_on(work.clone().resyncs());
    let recorder = Recorder::new(client.clone(), MANAGER.into());
    let state = Arc::new(State { client, work, recorder, configs, children });
    watching_children(controller)
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), state)
        .for_each(async |_| {})
        .await;
    Ok(())
}

async fn reconcile(app: Arc<App>, state: Arc<State>) -> Result<Action, finalizer::Error<kube::Error>> {
    let api = Api::namespaced(state.client.clone(), &app.namespace().unwrap_or_default());
    finalizer(&api, FINALIZER, app, async |event| {
        match event {
            finalizer::Event::Apply(app) => state.deploy(&api, &app).await?,
            finalizer::Event::Cleanup(app) => {
                state.work.call().await;
                state.record(&app, "Retired").await?;
            }
        }
        Ok(Action::await_change())
    })
    .await
}

impl State {
    async fn deploy(&self, api: &Api<App>, app: &App) -> kube::Result<()> {
        self.configs.wait_until_ready().await.map_err(|error| kube::Error::Service(error.into()))?;
        self.work.call().await;
        let mut status = app.status.clone().unwrap_or_default();
        let config = ObjectRef::new(&app.spec.config_map).within(&app.namespace().unwrap_or_default());
        let Some(config) = self.configs.get(&config) else {
            for type_ in ["Configured", "Ready"] {
                mark(&mut status, app, type_, ("False", "ConfigMapMissing", String::new()));
            }
            return store_status(api, app, status).await;
        };
        mark(&mut status, app, "Configured", ("True", "Configured", String::new()));

        let Children { deployments, services, secrets } = &self.children;
        children::apply(&self.client, app, app.secret(), secrets.as_ref()).await?;
        children::apply(&self.client, app, app.service(), services.as_ref()).await?;
        let deployment = app.deployment(digest(&config.data)?);
        let deployment = children::apply(&self.client, app, deployment, deployments.as_ref()).await?;
        if app.is_unobserved() {
            self.record(app, "Deployed").await?;
        }
        for type_ in ["Available", "Ready"] {
            mark(&mut status, app, type_, readiness(&deployment));
        }
        status.describe(&config, &deployment);
        store_status(api, app, status).await
    }

    async fn record(&self, app: &App, reason: &str) -> kube::Result<()> {
        let (reason, note, action) = (reason.into(), Some(app.spec.image.clone()), "Reconcile".into());
        let event = Event { type_: EventType::Normal, reason, note, action, secondary: None };
        self.recorder.publish(&event, &app.object_ref(&())).await
    }
}

async fn store_status(api: &Api<App>, app: &App, mut status: AppStatus) -> kube::Result<()> {
    status.observed_generation = app.metadata.generation;
    if app.status.as_ref() != Some(&status) {
        let patch = Patch::Merge(json!({"status": status}));
        api.patch_status(&app.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(())
}

fn mark(status: &mut AppStatus, app: &App, type_: &str, (holds, reason, message): Mark) {
    let old = status.conditions.iter_mut().find(|old| old.type_ == type_);
    let since = old.as_ref().filter(|old| old.status == holds).map(|old| old.last_transition_time.clone());
    let new = Condition {
        type_: type_.into(),
        status: holds.into(),
        reason: reason.into(),
        message,
        observed_generation: app.metadata.generation,
        last_transition_time: since.unwrap_or_else(|| Time(Timestamp::now())),
    };
    match old {
        Some(old) => *old = new,
        None => status.conditions.push(new),
    }
}

/// As `kubectl rollout status` judges it.
fn readiness(deployment: &Deployment) -> Mark {
    let pending =
        |lack: String| ("Unknown", "RollingOut", format!("Deployment {:?}: {lack}", deployment.name_any()));
    let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
    let status =
        deployment.status.as_ref().filter(|it| it.observed_generation >= deployment.metadata.generation);
    let Some(status) = status else { return pending("it has not observed its latest spec yet".into()) };
    let [all, updated, available] =
        [status.replicas, status.updated_replicas, status.available_replicas].map(Option::unwrap_or_default);
    if updated < wanted {
        pending(format!("{updated} of {wanted} replicas are updated"))
    } else if all > updated || available < updated {
        pending("its rollout has not ended".into())
    } else {
        ("True", "RolledOut", String::new())
    }
}

fn digest(value: &impl serde::Serialize) -> kube::Result<String> {
    let json = serde_json::to_vec(value).map_err(kube::Error::SerdeError)?;
    Ok(format!("{:032x}", u128::from_be_bytes(Md5::digest(json).into())))
}

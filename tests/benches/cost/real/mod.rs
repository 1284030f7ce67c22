//! The real workload: each object has a Deployment, a Service and a Secret, reads a shared ConfigMap and records
//! events. The driver also plays the controller of Deployments and the garbage collector.

mod app;
mod bare;
mod library;
mod peer;

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service},
};
use kube::{Api, Client, api::Patch};
use reconciler_core::prelude::*;
use serde_json::json;
use tokio::{task::JoinHandle, time::Instant};

use self::app::{App, AppSpec, REPLICAS, VERSION};
use crate::{
    plan::{Phase, Plan, Side, Workload},
    stage::{Run, Stage, for_all, patch_params, post_params},
    tally::Tally,
    work::Work,
};

const CONFIG_MAPS: usize = 20;

/// What an app's status shows.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Shown {
    generation: Option<i64>,
    config_version: Option<String>,
    updated: Option<i32>,
    is_ready: bool,
}

/// How many Pods a Deployment has.
#[derive(Clone, Copy)]
struct Pods {
    all: i32,
    updated: i32,
    ready: i32,
}

const ROLLED_OUT: Pods = Pods { all: REPLICAS, updated: REPLICAS, ready: REPLICAS };
/// The second step changes nothing that an app's status shows.
const ROLLOUT: [Pods; 3] = [
    Pods { all: REPLICAS + 1, updated: 1, ready: REPLICAS },
    Pods { all: REPLICAS + 1, updated: 1, ready: REPLICAS + 1 },
    ROLLED_OUT,
];

pub fn spawn(side: Side, client: Client, work: Arc<Work>) -> JoinHandle<Result<()>> {
    match side {
        Side::Library => tokio::spawn(library::run(client, work)),
        Side::Peer => tokio::spawn(peer::run(client, work)),
        Side::CachingPeer => tokio::spawn(peer::run_caching(client, work)),
        Side::Bare => tokio::spawn(bare::run(client, work)),
    }
}

pub async fn run(side: Side, plan: &Plan) -> Result<Run> {
    let objects = plan.objects.get();
    let mut stage = Stage::new::<App>(Workload::Real, side, plan).await?;
    let (apps, configs) = (stage.world.api::<App>(), stage.world.api::<ConfigMap>());
    let deployments = stage.world.api::<Deployment>();
    let mut shown = Tally::new(apps.clone(), shown_by);
    for_all(CONFIG_MAPS, async |index| configs.create(&post_params(), &config_map(index)).await).await?;
    stage.settle().await?;

    let start = stage.start().await?;
    for_all(objects, async |index| apps.create(&post_params(), &app(index)).await).await?;
    shown.until(objects, |it| it.generation == Some(1)).await?;
    let mut generation = 1;
    for_all(objects, async |index| report(&deployments, index, generation, ROLLED_OUT).await).await?;
    shown.until(objects, |it| it.is_ready).await?;
    stage.finish(Phase::Create, start).await?;

    if plan.has(Phase::Edit) {
        let start = stage.start().await?;
        let patch = Patch::Merge(json!({"spec": {"image": "example.com/shop:2.0.0"}}));
        for_all(objects, async |index| apps.patch(&name(index), &patch_params(), &patch).await).await?;
        generation += 1;
        shown.until(objects, |it| it.generation == Some(generation)).await?;
        stage.finish(Phase::Edit, start).await?;
    }
    if plan.has(Phase::Rollout) {
        let start = stage.start().await?;
        for pods in ROLLOUT {
            for_all(objects, async |index| report(&deployments, index, generation, pods).await).await?;
            let is_ready = pods.updated == pods.all;
            shown.until(objects, |it| it.updated == Some(pods.updated) && it.is_ready == is_ready).await?;
        }
        stage.finish(Phase::Rollout, start).await?;
    }
    if plan.has(Phase::Config) {
        let start = stage.start().await?;
        let patch = Patch::Merge(json!({"data": {VERSION: "2"}}));
        for_all(CONFIG_MAPS, async |index| configs.patch(&config_name(index), &patch_params(), &patch).await)
            .await?;
        shown.until(objects, |it| it.config_version.as_deref() == Some("2") && !it.is_ready).await?;
        stage.finish(Phase::Config, start).await?;
    }
    if plan.has(Phase::Resync) {
        stage.resync().await?;
    }
    if plan.has(Phase::Restart) {
        stage.restart().await?;
    }
    if plan.has(Phase::Delete) {
        let (services, secrets) = (stage.world.api::<Service>(), stage.world.api::<Secret>());
        let (start, began, params) = (stage.start().await?, Instant::now(), Default::default());
        for_all(objects, async |index| apps.delete(&name(index), &params).await).await?;
        shown.until(0, |_| true).await?;
        let took = began.elapsed();
        for_all(objects, async |index| {
            deployments.delete(&name(index), &params).await?;
            services.delete(&name(index), &params).await?;
            secrets.delete(&name(index), &params).await
        })
        .await?;
        stage.finish_after(took, Phase::Delete, start).await?;
    }
    Ok(stage.run)
}

fn name(index: usize) -> String {
    format!("app-{index:06}")
}

fn config_name(index: usize) -> String {
    format!("config-{:02}", index % CONFIG_MAPS)
}

fn app(index: usize) -> App {
    let (image, config_map) = ("example.com/shop:1.0.0".into(), config_name(index));
    App::new(
        &name(index),
        AppSpec { image, replicas: REPLICAS, config_map, database: format!("shop_{index}") },
    )
}

/// About 1 KiB.
fn config_map(index: usize) -> ConfigMap {
    let settings = (0..16).map(|number| (format!("SETTING_{number}"), "x".repeat(48)));
    let mut config = ConfigMap::default();
    config.metadata.name = Some(config_name(index));
    config.data = Some(settings.chain([(VERSION.into(), "1".into())]).collect());
    config
}

fn shown_by(app: &App) -> Shown {
    let status = app.status.clone().unwrap_or_default();
    Shown {
        generation: status.observed_generation,
        config_version: status.config_version,
        updated: status.updated_replicas,
        is_ready: app.conditions().is_ready(),
    }
}

/// Writes the status that the controller of Deployments would.
async fn report(
    api: &Api<Deployment>,
    index: usize,
    generation: i64,
    pods: Pods,
) -> kube::Result<Deployment> {
    let condition = |type_: &str, reason: &str, message: String| {
        let time = "2026-01-01T00:00:00Z";
        json!({
            "type": type_, "status": "True", "reason": reason, "message": message,
            "lastUpdateTime": time, "lastTransitionTime": time,
        })
    };
    let (reason, progress) = match pods.updated == pods.all {
        true => ("NewReplicaSetAvailable", "has successfully progressed"),
        false => ("ReplicaSetUpdated", "is progressing"),
    };
    let status = json!({"status": {
        "observedGeneration": generation,
        "replicas": pods.all,
        "updatedReplicas": pods.updated,
        "readyReplicas": pods.ready,
        "availableReplicas": pods.ready,
        "conditions": [
            condition("Available", "MinimumReplicasAvailable", "Deployment has minimum availability.".into()),
            condition("Progressing", reason, format!("ReplicaSet \"{}-5d59d67564\" {progress}.", name(index))),
        ],
    }});
    api.patch_status(&name(index), &patch_params(), &Patch::Merge(status)).await
}

//! The trivial workload: a finalizer and one condition, with no children, reads or events.

mod bare;
mod item;
mod library;
mod peer;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use kube::{Client, api::Patch};
use serde_json::json;
use tokio::{task::JoinHandle, time::Instant};

use self::item::{Item, ItemSpec};
use crate::{
    plan::{Phase, Plan, Side, Workload},
    stage::{Run, Stage, for_all, patch_params, post_params},
    tally::Tally,
    work::Work,
};

pub fn spawn(side: Side, client: Client, work: Arc<Work>) -> JoinHandle<Result<()>> {
    match side {
        Side::Library => tokio::spawn(library::run(client, work)),
        Side::Peer | Side::CachingPeer => tokio::spawn(peer::run(client, work)),
        Side::Bare => tokio::spawn(bare::run(client, work)),
    }
}

pub async fn run(side: Side, plan: &Plan) -> Result<Run> {
    let objects = plan.objects.get();
    let mut stage = Stage::new::<Item>(Workload::Trivial, side, plan).await?;
    let api = stage.world.api::<Item>();
    let mut observed = Tally::new(api.clone(), |item| item.status.as_ref()?.observed_generation);
    let name = |index: usize| format!("item-{index:06}");
    let revise = async |index, revision: i64| {
        api.patch(&name(index), &patch_params(), &Patch::Merge(json!({"spec": {"revision": revision}}))).await
    };

    let spec = ItemSpec { revision: 1, payload: "x".repeat(1024) };
    let start = stage.start().await?;
    for_all(objects, async |index| api.create(&post_params(), &Item::new(&name(index), spec.clone())).await)
        .await?;
    observed.until(objects, |generation| *generation == Some(1)).await?;
    stage.finish(Phase::Create, start).await?;

    if plan.has(Phase::Restart) {
        stage.restart().await?;
    }
    if plan.has(Phase::Edit) {
        let start = stage.start().await?;
        for_all(objects, async |index| revise(index, 2).await).await?;
        observed.until(objects, |generation| *generation == Some(2)).await?;
        stage.finish(Phase::Edit, start).await?;
    }
    if plan.has(Phase::Overtake) {
        stage.replace_operator(Duration::from_millis(10)).await?;
        stage.operator.first_call().await?;
        let synced = Instant::now();
        let changed = revise(objects - 1, 3).await?.metadata.generation;
        observed.until(1, |generation| *generation == changed).await?;
        stage.run.overtaking = synced.elapsed();
        stage.replace_operator(Duration::ZERO).await?;
        stage.operator.first_call().await?;
        stage.settle().await?;
    }
    if plan.has(Phase::Delete) {
        let start = stage.start().await?;
        for_all(objects, async |index| api.delete(&name(index), &Default::default()).await).await?;
        observed.until(0, |_| true).await?;
        stage.finish(Phase::Delete, start).await?;
    }
    Ok(stage.run)
}

//! The time from a start until the first hook, beside a bare list in pages of 500.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, api::ListParams, core::Request};
use reconciler_core::testing::{Requests, Verb};
use reconciler_tests::{
    PrivatePlane, World,
    scripted::{named, run as start},
};
use serde::Deserialize;
use tokio::sync::mpsc;

use crate::{
    create_all,
    item::{Item, items, reporting},
    median, print_header, print_row,
};

const SIZES: [usize; 2] = [5000, 50_000];
const ROUNDS: usize = 3;

#[derive(Deserialize)]
struct Page {
    metadata: kube::core::ListMeta,
}

/// As in a real cluster, the last write is to another kind, so the server cannot answer from its own cache.
async fn write_elsewhere(world: &World) {
    world.create(&named::<ConfigMap>(&format!("other-{:x}", fastrand::u64(..)))).await;
}

async fn library(world: &World) -> Result<Duration> {
    write_elsewhere(world).await;
    world.faults.clear_log();
    let ((sender, mut hooks), began) = (mpsc::unbounded_channel(), Instant::now());
    let report = move |_: &Item| sender.send(Instant::now()).unwrap_or_default();
    let _running = start(reporting(world.operator.clone(), &world.namespace, report));
    Ok(hooks.recv().await.context("the controller has ended")? - began)
}

async fn bare(world: &World) -> Result<Duration> {
    write_elsewhere(world).await;
    let requests = Request::new(Item::url_path(&(), Some(&world.namespace)));
    let (mut params, began) = (ListParams::default().limit(500), Instant::now());
    loop {
        let page: Page = world.client.request(requests.list(&params)?).await?;
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(began.elapsed());
        }
    }
}

pub async fn run(plane: &PrivatePlane) -> Result<()> {
    let world = World::real(&plane.kubeconfig()).await;
    world.install::<Item>().await;
    let (mut ours, mut theirs, mut pages) = (Vec::new(), Vec::new(), Vec::new());
    for numbers in [0..SIZES[0], SIZES[0]..SIZES[1]] {
        create_all(&world, items(numbers)).await?;
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push((bare(&world).await?, library(&world).await?));
        }
        let (bare, library) = rounds.into_iter().unzip();
        theirs.push(median(bare));
        ours.push(median(library));
        pages.push(world.faults.log(&Requests::of::<Item>().verb(Verb::List)).len());
    }
    print_header("A start over so many objects", SIZES);
    print_row(&format!("Until the first hook ({} and {} pages)", pages[0], pages[1]), [ours[0], ours[1]]);
    print_row("A bare list in pages of 500", [theirs[0], theirs[1]]);
    Ok(())
}

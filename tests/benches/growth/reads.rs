//! A read that returns one object, and a change that wakes one reader, among few and among many. Each owner has a
//! child. The embedded cluster serves, as no request is part of a read.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    api::Patch,
    core::{Expression, Selector},
};
use reconciler_core::{Watch, prelude::*};
use reconciler_tests::{World, scripted::run as start};
use serde_json::json;
use tokio::sync::mpsc;

use crate::{
    create_all,
    item::{Item, items},
    median, print_header, print_row,
};

const SIZES: [usize; 2] = [150, 1500];
const CHANGES: usize = 300;
const ROWS: [&str; 5] = [
    "`list` by a common and a rare label",
    "`list` by `in`",
    "`list_by`",
    "`children`",
    "From a change to its reader's hook",
];

/// Sends when its hook began, and how long each read took.
struct Reader(mpsc::UnboundedSender<(Instant, [Duration; 4])>);

impl ReconcileKind<Item> for Reader {
    async fn reconcile_kind(&self, item: &mut Item, ctx: &Context<Item>) -> Result<Outcome, Failure> {
        let (began, name) = (Instant::now(), item.name_any());
        let child = json!({"metadata": {"name": name, "labels": {"app": "shop", "instance": name}}});
        ctx.create_if_absent::<ConfigMap>(serde_json::from_value(child)?).await?;
        let both = Selector::from_iter(
            [("app", "shop"), ("instance", &name)]
                .map(|(key, value)| Expression::Equal(key.into(), value.into())),
        );
        let among = Expression::In("instance".into(), [name.clone()].into()).into();
        let times = [
            timed(ctx.list(&both)).await?,
            timed(ctx.list(&among)).await?,
            timed(ctx.list_by("name", &name)).await?,
            timed(ctx.children()).await?,
        ];
        self.0.send((began, times))?;
        Ok(Outcome::Done)
    }
}

async fn timed(read: impl Future<Output = Result<Vec<ConfigMap>, Failure>>) -> Result<Duration, Failure> {
    let began = Instant::now();
    match read.await?.len() {
        1 => Ok(began.elapsed()),
        count => Err(format!("found {count} objects").into()),
    }
}

async fn among(size: usize) -> Result<[Duration; 5]> {
    let world = World::embedded().await;
    world.install::<Item>().await;
    create_all(&world, items(0..size)).await?;
    let (sender, mut passes) = mpsc::unbounded_channel();
    let maps = Watch::<ConfigMap>::new().index("name", |map| [map.name_any()]);
    let _running = start(Item::controller(world.client.clone(), Reader(sender)).owns(maps));
    while tokio::time::timeout(Duration::from_secs(2), passes.recv()).await.is_ok() {}

    let mut rows: [Vec<_>; 5] = Default::default();
    for round in 0..CHANGES {
        let (name, patch) = (format!("item-{}", round % size), json!({"data": {"round": round.to_string()}}));
        let sent = Instant::now();
        world.api::<ConfigMap>().patch(&name, &Default::default(), &Patch::Merge(patch)).await?;
        let (began, times) = passes.recv().await.context("the controller has ended")?;
        rows.iter_mut().zip(times.into_iter().chain([began - sent])).for_each(|(row, time)| row.push(time));
    }
    Ok(rows.map(median))
}

pub async fn run() -> Result<()> {
    let [few, many] = [among(SIZES[0]).await?, among(SIZES[1]).await?];
    print_header("Among so many objects and readers", SIZES);
    ROWS.iter().enumerate().for_each(|(row, what)| print_row(what, [few[row], many[row]]));
    Ok(())
}

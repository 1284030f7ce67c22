use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::ResourceExt;
use reconciler_core::{
    prelude::*,
    testing::{Requests, Verb},
};
use reconciler_examples::{
    pretend,
    webapp::{self, CONFIG_DIGEST, WebApp, WebAppSpec},
};
use reconciler_tests::{Running, World, eventually, scenario};
use serde_json::{from_value, json};

const NAME: &str = "shop";

/// Also returns the number of passes so far.
fn start(world: &World, resync: Duration) -> (Running, impl Fn() -> usize + use<>) {
    let passes = Arc::new(AtomicUsize::new(0));
    let counter = passes.clone();
    let controller = webapp::controller(world.operator.clone()).namespace(&world.namespace).resync(resync);
    let controller = controller.filter(move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        true
    });
    (Running::start(|stop| controller.run_until(stop)), move || passes.load(Ordering::SeqCst))
}

async fn create_app(world: &World) {
    world.install::<WebApp>().await;
    let spec = WebAppSpec { image: "shop:1".into(), replicas: Some(2), config_map: Some(NAME.into()) };
    world.create(&WebApp::new(NAME, spec)).await;
}

async fn create_config(world: &World) {
    world
        .create::<ConfigMap>(&from_value(json!({"metadata": {"name": NAME}, "data": {"A": "1"}})).unwrap())
        .await;
}

/// Neither server runs the Deployment controller.
async fn roll_out(world: &World) -> Deployment {
    let status = pretend::rolled_out(&world.until(NAME, "created", |_| true).await);
    let deployment = world.patch_status(NAME, status).await;
    world.until(NAME, "ready", |app: &WebApp| app.conditions().is_ready()).await;
    deployment
}

fn digest(deployment: &Deployment) -> serde_json::Value {
    json!(deployment)["spec"]["template"]["metadata"]["annotations"][CONFIG_DIGEST].take()
}

scenario!(gc: a_web_app_rolls_with_its_config_is_repaired_and_takes_its_children_along);
async fn a_web_app_rolls_with_its_config_is_repaired_and_takes_its_children_along(world: World) {
    create_app(&world).await;
    let (running, _) = start(&world, Duration::from_secs(36_000));
    let unconfigured =
        |app: &WebApp| app.conditions().get("Ready").is_some_and(|c| c.reason == "ConfigMapMissing");
    world.until(NAME, "unconfigured", unconfigured).await;
    create_config(&world).await;
    let first = digest(&roll_out(&world).await);

    world.patch::<ConfigMap>(NAME, json!({"data": {"A": "2"}})).await;
    world.until(NAME, "rolled", |deployment| digest(deployment) != first).await;
    world.until(NAME, "unready", |app: &WebApp| !app.conditions().is_ready()).await;
    roll_out(&world).await;

    world.patch::<Deployment>(NAME, json!({"spec": {"replicas": 9}})).await;
    world.until(NAME, "repaired", |deployment: &Deployment| json!(deployment)["spec"]["replicas"] == 2).await;
    let uid = world.get::<Service>(NAME).await.uid();
    world.delete::<Service>(NAME).await;
    world.until(NAME, "made again", |service: &Service| service.uid() != uid).await;

    world.delete::<WebApp>(NAME).await;
    world.gone::<Deployment>(NAME).await;
    world.gone::<Service>(NAME).await;
    running.stop().await;
}

scenario!(at_rest_it_sends_nothing_but_its_watches_even_after_a_restart);
async fn at_rest_it_sends_nothing_but_its_watches_even_after_a_restart(world: World) {
    create_app(&world).await;
    create_config(&world).await;
    let sent = |verbs: &'static [Verb]| {
        let others =
            Requests::all().namespace(&world.namespace).matching(|request| !verbs.contains(&request.verb));
        Vec::from_iter(world.faults.log(&others).iter().map(ToString::to_string))
    };
    let resync = Duration::from_millis(50);

    let (running, passes) = start(&world, resync);
    roll_out(&world).await;
    // The pass that made it ready may not have ended yet.
    let settled = passes() + 1;
    eventually("the next pass", async || passes() >= settled).await;
    world.faults.clear_log();
    eventually("five resyncs", async || passes() > settled + 5).await;
    running.stop().await;
    assert_eq!(sent(&[Verb::Watch]), [""; 0]);

    let (running, passes) = start(&world, resync);
    eventually("five resyncs", async || passes() > 5).await;
    running.stop().await;
    assert_eq!(sent(&[Verb::List, Verb::Watch]), [""; 0]);
}

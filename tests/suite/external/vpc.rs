//! The example, in this process and as one that is killed.

use std::{os::unix::process::ExitStatusExt, process::Stdio, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use reconciler_core::prelude::*;
use reconciler_examples::vpc::{
    self, Vpc, VpcSpec,
    cloud::{Cloud, Request, Sdk},
};
use reconciler_tests::{PATIENCE, Running, World, eventually, scenario, shared_kubeconfig, within};
use serde_json::{from_value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
};

const NAME: &str = "main";
const SIGKILL: i32 = 9;

fn vpc(cidr: &str, domain_from: Option<&str>) -> Vpc {
    Vpc::new(
        NAME,
        VpcSpec { cidr: cidr.into(), domain_from: domain_from.map(Into::into), ..Default::default() },
    )
}

async fn shows(world: &World, type_: &str, reason: &str) -> Vpc {
    world
        .until(NAME, reason, |vpc: &Vpc| vpc.conditions().get(type_).is_some_and(|it| it.reason == reason))
        .await
}

scenario!(a_vpc_goes_through_its_life);
async fn a_vpc_goes_through_its_life(world: World) {
    world.install::<Vpc>().await;
    let cloud = Cloud::new(Duration::from_millis(300), Duration::from_millis(300));
    let controller = vpc::controller(world.operator.clone(), cloud.clone(), Duration::from_millis(500));
    let _operator = Running::start(|stop| controller.namespace(&world.namespace).run_until(stop));

    world.create(&vpc("ten", Some("dns"))).await;
    assert!(shows(&world, "Stalled", "DomainMissing").await.finalizers().is_empty());
    world
        .create::<ConfigMap>(
            &from_value(json!({"metadata": {"name": "dns"}, "data": {"domain": "a"}})).unwrap(),
        )
        .await;
    shows(&world, "Stalled", "InvalidSpec").await;
    world.patch::<Vpc>(NAME, json!({"spec": {"cidr": "10.0.0.0/16"}})).await;
    shows(&world, "Ready", "Ready").await;

    world.patch::<ConfigMap>("dns", json!({"data": {"domain": "b"}})).await;
    eventually("the new domain", async || cloud.networks()[0].domain.as_deref() == Some("b")).await;
    world.patch::<Vpc>(NAME, json!({"spec": {"cidr": "10.1.0.0/16"}})).await;
    shows(&world, "Ready", "Immutable").await;

    cloud.set_in_use("vpc-1", true);
    world.delete::<ConfigMap>("dns").await;
    world.delete::<Vpc>(NAME).await;
    world.event(NAME, "DeleteFailed").await;
    cloud.set_in_use("vpc-1", false);
    world.gone::<Vpc>(NAME).await;
    assert_eq!((cloud.made(), cloud.networks().len()), (1, 0));
}

fn spawn_operator(world: &World, grace: Duration) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vpc-operator"));
    command.arg(shared_kubeconfig()).arg(&world.namespace).arg(grace.as_secs().to_string());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

/// Is the operator's cloud, until it has carried out a request that `is_last`. That one gets no reply.
async fn serve(operator: &mut Child, cloud: &Cloud, is_last: impl Fn(&Request) -> bool) {
    let mut requests = BufReader::new(operator.stdout.as_mut().unwrap()).lines();
    loop {
        let line = requests.next_line().await.unwrap().expect("the operator has ended");
        let request: Request = serde_json::from_str(&line).unwrap();
        let reply = cloud.send(request.clone()).await;
        if is_last(&request) {
            return;
        }
        operator.stdin.as_mut().unwrap().write_all(format!("{}\n", json!(reply)).as_bytes()).await.unwrap();
    }
}

scenario!(real: sigkill_right_after_create_leaves_one_vpc_and_then_none);
async fn sigkill_right_after_create_leaves_one_vpc_and_then_none(world: World) {
    let (lag, grace) = (Duration::from_secs(3), Duration::from_secs(4));
    let cloud = Cloud::new(lag, Duration::from_secs(1));
    world.install::<Vpc>().await;
    world.create(&vpc("10.0.0.0/16", None)).await;

    let mut operator = spawn_operator(&world, grace);
    within(PATIENCE, "the create", serve(&mut operator, &cloud, |it| matches!(it, Request::Create { .. })))
        .await;
    operator.start_kill().unwrap();
    // `wait` would close its input, which also ends it.
    let _input = operator.stdin.take();
    assert_eq!(operator.wait().await.unwrap().signal(), Some(SIGKILL));
    let record = world.get::<Vpc>(NAME).await.status.unwrap().external;
    assert_eq!((record.id(), record.is_pending(), cloud.networks().len()), (None, true, 1));

    let mut operator = spawn_operator(&world, grace);
    let user = async {
        let is_settled =
            |vpc: &Vpc| vpc.conditions().is_ready() && !vpc.status.as_ref().unwrap().external.is_pending();
        let vpc = world.until(NAME, "settled", is_settled).await;
        assert_eq!((vpc.status.unwrap().external.id(), cloud.networks().len()), (Some("vpc-1"), 1));
        world.delete::<Vpc>(NAME).await;
        world.gone::<Vpc>(NAME).await;
    };
    tokio::select! {
        () = serve(&mut operator, &cloud, |_| false) => unreachable!(),
        () = user => assert_eq!((cloud.made(), cloud.networks().len()), (1, 0)),
    }
}

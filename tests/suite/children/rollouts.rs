//! Readiness as Kubernetes' own workload controllers report it. No kubelet runs, so the tests set the Pods' status.

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    batch::v1::Job,
    core::v1::{Node, Pod},
};
use kube::{Api, ResourceExt, api::Patch};
use reconciler_core::{Object, Watch, prelude::*};
use reconciler_tests::{
    Namespaced, PrivatePlane, Running, World, eventually_ok,
    scripted::{Hook, Widget, WidgetCondition, build, condition, controller, run},
};
use serde_json::{Value, json};

use super::{deployment, job, object};
use crate::controller::{existing, resize};

// One control plane for all, as it takes long to start.
#[tokio::test]
#[ignore = "needs a control plane: use tests/run"]
async fn workloads_and_the_store_example_real_with_gc() {
    let plane = PrivatePlane::start(&["--workloads"]).await;
    let world = async || World::real(&plane.kubeconfig()).await;
    let worlds = [world().await, world().await, world().await, world().await];
    tokio::join!(
        a_deployment_sticks_and_times_out(&worlds[0]),
        a_daemon_set_sticks(&worlds[1]),
        a_job_completes_or_fails(&worlds[2]),
        Box::pin(crate::examples::store::life(&worlds[3])),
    );
}

/// Plays the kubelet until `name` passes `check`. A Pod of a Job ends, and fails if its image is `failing`. Any other
/// becomes ready, unless its image is `stuck`.
pub(crate) async fn run_pods_until<K: Namespaced>(
    world: &World,
    name: &str,
    what: &str,
    check: impl Fn(Option<&K>) -> bool,
) {
    eventually_ok(&format!("{name} to be {what}"), async || {
        let object = world.api::<K>().get_opt(name).await?;
        if check(object.as_ref()) {
            return Ok(());
        }
        for pod in world.api::<Pod>().list(&Default::default()).await? {
            let value = json!(pod);
            let (spec, is_pending) = (&value["spec"], value["status"]["phase"] == "Pending");
            let status = match (spec["restartPolicy"] == "Never", spec["containers"][0]["image"].as_str()) {
                (true, Some("failing")) => json!({"phase": "Failed"}),
                (true, _) => json!({"phase": "Succeeded"}),
                (false, Some("stuck")) => continue,
                (false, _) => {
                    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
                }
            };
            if is_pending {
                let patch = Patch::Merge(json!({"status": status}));
                world.api::<Pod>().patch_status(&pod.name_any(), &Default::default(), &patch).await?;
            }
        }
        anyhow::bail!("its status is {}", json!(object)["status"])
    })
    .await;
}

/// Applies what `child` makes of the widget's size, and mirrors it.
async fn mirroring<K: Object>(world: &World, child: fn(usize) -> K) -> Running {
    existing(world, &["a"]).await;
    let script = Widget::script().on(Hook::Reconcile, move |widget, ctx, _| {
        Box::pin(async move {
            let child = ctx.apply(child(widget.spec.size as usize)).await?;
            build(widget)?;
            widget.conditions_mut().mirror_ready(WidgetCondition::Built, &child);
            Ok(Outcome::Done)
        })
    });
    run(controller::<Widget>(world, script).owns(Watch::<K>::new().recreate()))
}

/// Waits until `Ready` at this size has the status, and `text` in its reason or message.
async fn shows(world: &World, size: i64, status: &str, text: &str) {
    let generation = resize(world, "a", size).await.metadata.generation;
    run_pods_until(world, "a", text, |widget: Option<&Widget>| {
        let ready = condition(&widget, "Ready");
        let is_current = ready["observedGeneration"].as_i64() == generation;
        assert!(
            status == "True" || !is_current || ready["status"] != "True",
            "Ready while it is not: {ready}"
        );
        is_current && ready["status"] == status && ready.to_string().contains(text)
    })
    .await;
}

fn web(size: usize) -> Deployment {
    let (image, deadline) = [("web:1", 600), ("stuck", 600), ("stuck", 1), ("web:2", 600)][size];
    deployment(&json!({"image": image}), &json!({"replicas": 2, "progressDeadlineSeconds": deadline}))
}

async fn a_deployment_sticks_and_times_out(world: &World) {
    let _running = mirroring(world, web).await;
    shows(world, 0, "True", "Ready").await;
    shows(world, 1, "Unknown", "1 of 2 replicas are updated").await;
    shows(world, 2, "False", "ProgressDeadlineExceeded").await;
    assert_eq!(condition(&world.get::<Deployment>("web").await, "Available")["status"], "True");
    shows(world, 3, "True", "Ready").await;
}

async fn a_daemon_set_sticks(world: &World) {
    let nodes = Api::<Node>::all(world.client.clone());
    nodes.create(&Default::default(), &object(json!({"metadata": {"name": "node"}}))).await.unwrap();
    nodes
        .patch("node", &Default::default(), &Patch::Merge(json!({"spec": {"taints": Value::Null}})))
        .await
        .unwrap();
    let _running = mirroring(world, |size| {
        object::<DaemonSet>(json!({"metadata": {"name": "web"}, "spec": web(size).spec}))
    })
    .await;
    run_pods_until(world, "web", "on the node", |it: Option<&DaemonSet>| {
        json!(it)["status"]["numberReady"] == 1
    })
    .await;
    shows(world, 0, "True", "Ready").await;
    shows(world, 1, "Unknown", "0 of 1 replicas are available").await;
    shows(world, 3, "True", "Ready").await;
}

async fn a_job_completes_or_fails(world: &World) {
    let work = |size: usize| -> Job {
        let mut work = job("work", ["work:1", "failing"][size]);
        work.spec.as_mut().unwrap().backoff_limit = Some(0);
        work
    };
    let _running = mirroring(world, work).await;
    world.until("a", "waiting", |a: &Widget| condition(a, "Ready")["reason"] == "ChildPending").await;
    shows(world, 0, "True", "Ready").await;
    shows(world, 1, "False", "BackoffLimitExceeded").await;
}

//! Deployments and Services, which a real server fills with defaults and rewrites.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
use reconciler_core::Watch;
use reconciler_tests::{
    Running, World, scenario,
    scripted::{Script, Widget, controller, run},
};
use serde_json::{Value, json};

use super::{hook, object};
use crate::controller::{existing, ready, resize, sent};

/// From size 1 on it has no `env` and one port less.
fn deployment(size: i64) -> Deployment {
    let container = json!({
        "name": "web",
        "image": "example.com/web:1",
        "env": (size == 0).then(|| json!([{"name": "MODE", "value": "test"}])),
        "ports": Vec::from_iter((size..2).map(|n| json!({"containerPort": 80 + n}))),
        "resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}, "limits": {"cpu": "2000m"}},
        "readinessProbe": {"httpGet": {"port": 80}},
    });
    let pod = json!({"containers": [container], "volumes": [{"name": "scratch", "emptyDir": {}}]});
    object(json!({
        "metadata": {"name": "web"},
        "spec": {
            "selector": {"matchLabels": {"app": "web"}},
            "template": {"metadata": {"labels": {"app": "web"}}, "spec": pod},
        },
    }))
}

fn service() -> Service {
    object(
        json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}}),
    )
}

fn start(world: &World) -> (Script<Widget>, Running) {
    let script = hook!(|widget, ctx| {
        ctx.apply(deployment(widget.spec.size)).await?;
        ctx.apply(service()).await?;
    });
    let owning = controller::<Widget>(world, script.clone())
        .owns(Watch::<Deployment>::new())
        .owns(Watch::<Service>::new());
    (script, run(owning))
}

/// Runs one more pass on the widget, and gives the requests about its children since the last call.
async fn requests_of_a_pass(world: &World, script: &Script<Widget>) -> Vec<String> {
    let touch = json!({"metadata": {"annotations": {"touched": fastrand::u64(..).to_string()}}});
    world.patch::<Widget>("a", touch).await;
    script.settle(world).await;
    let requests = [sent::<Deployment>(world), sent::<Service>(world)].concat();
    world.faults.clear_log();
    requests
}

async fn container(world: &World) -> Value {
    json!(world.get::<Deployment>("web").await)["spec"]["template"]["spec"]["containers"][0].take()
}

scenario!(defaults_and_rewritten_quantities_cost_no_request_even_after_a_restart);
async fn defaults_and_rewritten_quantities_cost_no_request_even_after_a_restart(world: World) {
    existing(&world, &["a"]).await;
    let (script, running) = start(&world);
    ready(&world, "a").await;
    assert_eq!(requests_of_a_pass(&world, &script).await, ["patch web -> 201"; 2]);
    if world.is_real() {
        assert_eq!(container(&world).await["resources"]["requests"], json!({"cpu": "500m", "memory": "1Gi"}));
    }
    world.patch_status::<Deployment>("web", json!({"replicas": 1})).await;
    world.patch::<Deployment>("web", json!({"metadata": {"annotations": {"revision": "1"}}})).await;
    assert_eq!(requests_of_a_pass(&world, &script).await, [""; 0]);

    running.stop().await;
    let (script, _running) = start(&world);
    assert_eq!(requests_of_a_pass(&world, &script).await, [""; 0]);
}

scenario!(fields_dropped_inside_lists_are_removed_after_a_restart);
async fn fields_dropped_inside_lists_are_removed_after_a_restart(world: World) {
    existing(&world, &["a"]).await;
    let (_, running) = start(&world);
    ready(&world, "a").await;
    running.stop().await;
    resize(&world, "a", 1).await;
    let _running = start(&world);
    ready(&world, "a").await;
    let container = container(&world).await;
    assert_eq!((&container["env"], container["ports"].as_array().unwrap().len()), (&Value::Null, 1));
}

scenario!(replicas_that_an_autoscaler_sets_are_not_fought_over);
async fn replicas_that_an_autoscaler_sets_are_not_fought_over(world: World) {
    existing(&world, &["a"]).await;
    let (script, _running) = start(&world);
    ready(&world, "a").await;
    requests_of_a_pass(&world, &script).await;
    let scaled = world.patch::<Deployment>("web", json!({"spec": {"replicas": 7}})).await;
    assert!(requests_of_a_pass(&world, &script).await.len() <= 1);
    assert_eq!(world.get::<Deployment>("web").await.spec, scaled.spec);
}

// The embedded cluster does not know that a Service's selector is atomic.
scenario!(real: a_further_entry_in_an_atomic_map_is_drift);
async fn a_further_entry_in_an_atomic_map_is_drift(world: World) {
    existing(&world, &["a"]).await;
    let _running = start(&world);
    ready(&world, "a").await;
    world.patch::<Service>("web", json!({"spec": {"selector": {"track": "none"}}})).await;
    let repaired = |service: &Service| json!(service)["spec"]["selector"] == json!({"app": "web"});
    world.until("web", "repaired", repaired).await;
}

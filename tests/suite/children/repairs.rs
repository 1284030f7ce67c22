//! Children that a plain apply would never get right.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{ConfigMap, Service},
};
use kube::{CustomResource, ResourceExt};
use reconciler_core::{Object, Watch, testing::Requests};
use reconciler_tests::{
    Running, World, scenario,
    scripted::{Script, Widget, controller, named, run},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{deployment, failure, hook, job, managers, map, object, owning_maps, sent_at_rest, until_value};
use crate::controller::{existing, ready, resize, sent};

fn owning<K: Object>(world: &World, script: &Script<Widget>) -> Running {
    run(controller::<Widget>(world, script.clone()).owns(Watch::<K>::new()))
}

scenario!(real: a_deployment_switches_to_recreate_even_across_a_failure);
async fn a_deployment_switches_to_recreate_even_across_a_failure(world: World) {
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| {
        let strategies = [json!(null), json!({"type": "Recreate"}), json!({"type": "Nonsense"})];
        ctx.apply(deployment(&json!({}), &json!({"strategy": strategies[widget.spec.size as usize]})))
            .await?;
    });
    let _running = owning::<Deployment>(&world, &script);
    ready(&world, "a").await;
    // The apply that follows the repair.
    world.faults.on(Requests::of::<Deployment>().writes()).nth(2).fail(500);
    resize(&world, "a", 1).await;
    let web = world.until("web", "ours alone", |web: &Deployment| {
        json!(web.spec)["strategy"] == json!({"type": "Recreate"}) && managers(web) == ["widget-controller"]
    });
    let web = web.await;
    assert_eq!(sent_at_rest::<Deployment>(&world, &script, &["a"]).await, [""; 0]);

    resize(&world, "a", 2).await;
    assert!(failure(&world, "ChildFailed").await.contains("Nonsense"));
    assert_eq!(world.get::<Deployment>("web").await, web);
}

fn service(ports: &Value) -> Service {
    object(json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": ports}}))
}

scenario!(real: an_edited_port_is_put_back_and_others_ports_stay);
async fn an_edited_port_is_put_back_and_others_ports_stay(world: World) {
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| {
        ctx.apply(service(&json!([{"port": 80, "name": (widget.spec.size > 0).then_some("http")}]))).await?;
    });
    let _running = owning::<Service>(&world, &script);
    let edits = [
        (json!([{"port": 81}]), vec![80]),
        (json!([{"port": 81, "name": "http"}, {"port": 9090, "name": "metrics"}]), vec![80, 9090]),
    ];
    for (size, (edit, expected)) in (0..).zip(edits) {
        resize(&world, "a", size).await;
        ready(&world, "a").await;
        world.patch::<Service>("web", json!({"spec": {"ports": edit}})).await;
        let is_repaired = |web: &Service| {
            web.spec
                .iter()
                .flat_map(|spec| spec.ports.iter().flatten())
                .map(|it| it.port)
                .eq(expected.clone())
                && managers(web).iter().all(|name| !name.contains("repair"))
        };
        world.until("web", "repaired", is_repaired).await;
        assert_eq!(sent_at_rest::<Service>(&world, &script, &["a"]).await, [""; 0]);
    }
}

scenario!(real: an_entry_added_to_an_atomic_map_while_down_is_removed_at_the_start);
async fn an_entry_added_to_an_atomic_map_while_down_is_removed_at_the_start(world: World) {
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| ctx.apply(service(&json!([{"port": 80, "name": "http"}]))).await?);
    let mut running = owning::<Service>(&world, &script);
    ready(&world, "a").await;
    let edits = [
        (json!({"sessionAffinity": "ClientIP"}), &[][..]),
        (json!({"ports": [{"port": 9090, "name": "metrics"}, {"port": 80, "name": "http"}]}), &[]),
        (json!({"selector": {"track": "none"}}), &["patch web -> 200"]),
        (json!({}), &[]),
    ];
    for (edit, expected) in edits {
        running.stop().await;
        world.patch::<Service>("web", json!({"spec": edit})).await;
        world.faults.clear_log();
        running = owning::<Service>(&world, &script);
        script.settle(&world).await;
        assert_eq!(sent::<Service>(&world), expected);
    }
    assert_eq!(json!(world.get::<Service>("web").await)["spec"]["selector"], json!({"app": "web"}));
}

scenario!(every_character_is_stored_exactly);
async fn every_character_is_stored_exactly(world: World) {
    existing(&world, &["a"]).await;
    let text =
        || String::from_iter(('\0'..='\u{2100}').chain("\u{feff}\u{fffd}\u{fffe}\u{ffff}😀 \u{85} ".chars()));
    let _running = owning_maps(&world, &hook!(|widget, ctx| ctx.apply(map("child", text())).await?));
    until_value(&world, "child", &text()).await;
}

/// serde writes `null` for each of these that is unset.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "tests.example.com", version = "v1", kind = "Gateway", namespaced)]
struct GatewaySpec {
    tls: Tls,
    spare: Option<Tls>,
    limits: BTreeMap<String, String>,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    routes: Vec<Route>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
struct Tls {
    secret: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
struct Route {
    name: String,
    tls: Tls,
    #[schemars(with = "String", default)]
    host: Option<String>,
}

scenario!(what_becomes_empty_is_stored_empty);
async fn what_becomes_empty_is_stored_empty(world: World) {
    fn spec(size: i64) -> GatewaySpec {
        let tls = Tls { secret: (size == 0).then(|| "a".into()) };
        let route = Route { name: "r".into(), tls: tls.clone(), host: tls.secret.clone() };
        let limits = BTreeMap::from_iter(tls.secret.clone().map(|it| (it.clone(), it)));
        GatewaySpec {
            spare: Some(tls.clone()),
            tls,
            limits,
            routes: Vec::from_iter((size < 2).then_some(route)),
        }
    }
    world.install::<Gateway>().await;
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| ctx.apply(Gateway::new("gate", spec(widget.spec.size))).await?);
    let _running = owning::<Gateway>(&world, &script);
    for size in 0..3 {
        resize(&world, "a", size).await;
        ready(&world, "a").await;
        assert_eq!(world.get::<Gateway>("gate").await.spec, spec(size));
    }
    assert_eq!(world.logs.complaints(), [""; 0]);
    assert_eq!(sent_at_rest::<Gateway>(&world, &script, &["a"]).await, [""; 0]);
}

scenario!(real: a_job_is_made_anew_only_on_request_and_only_for_a_valid_manifest);
async fn a_job_is_made_anew_only_on_request_and_only_for_a_valid_manifest(world: World) {
    existing(&world, &["a"]).await;
    let script =
        hook!(|widget, ctx| ctx.apply(job("work", ["v0", "v1", ""][widget.spec.size as usize])).await?);
    let running = owning::<Job>(&world, &script);
    ready(&world, "a").await;
    let first = world.get::<Job>("work").await.uid();
    resize(&world, "a", 1).await;
    assert!(failure(&world, "ChildFailed").await.contains("immutable"));
    running.stop().await;
    assert_eq!(world.get::<Job>("work").await.uid(), first);

    let _running = run(controller::<Widget>(&world, script).owns(Watch::<Job>::new().recreate()));
    let second = world.until("work", "new", |job: &Job| job.uid() != first).await.uid();
    world.event("a", "ChildRecreated").await;
    let deletes = world.faults.log(&Requests::of::<Job>().verb(reconciler_core::testing::Verb::Delete));
    let options = deletes[0].json();
    assert_eq!(
        (&options["propagationPolicy"], &options["preconditions"]["uid"]),
        (&json!("Background"), &json!(first))
    );

    resize(&world, "a", 2).await;
    world.until("a", "refused", |a: &Widget| json!(a.status).to_string().contains("image: Required")).await;
    assert_eq!(world.get::<Job>("work").await.uid(), second);
}

scenario!(real: a_child_that_lingers_is_deleted_once_and_awaited);
async fn a_child_that_lingers_is_deleted_once_and_awaited(world: World) {
    world.install::<Widget>().await;
    world.create(&named::<Widget>("a")).await;
    let script = hook!(|widget, ctx| {
        ctx.apply(ConfigMap { immutable: Some(true), ..map("child", widget.spec.size) }).await?;
    });
    let _running = run(controller::<Widget>(&world, script).owns(Watch::<ConfigMap>::new().recreate()));
    ready(&world, "a").await;
    world.patch::<ConfigMap>("child", json!({"metadata": {"finalizers": ["tests.example.com/hold"]}})).await;
    resize(&world, "a", 1).await;
    failure(&world, "ChildRecreating").await;
    world.patch::<ConfigMap>("child", json!({"metadata": {"finalizers": null}})).await;
    until_value(&world, "child", "1").await;
    assert_eq!(sent::<ConfigMap>(&world).iter().filter(|it| *it == "delete child -> 200").count(), 1);
}

scenario!(real: a_job_is_made_anew_when_its_container_gets_a_new_field);
async fn a_job_is_made_anew_when_its_container_gets_a_new_field(world: World) {
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| {
        let mut job = job("work", "v0");
        let container = &mut job.spec.as_mut().unwrap().template.spec.as_mut().unwrap().containers[0];
        container.working_dir = (widget.spec.size > 0).then(|| "/tmp".into());
        ctx.apply(job).await?;
    });
    let _running = run(controller::<Widget>(&world, script).owns(Watch::<Job>::new().recreate()));
    ready(&world, "a").await;
    let first = world.get::<Job>("work").await.uid();
    resize(&world, "a", 1).await;
    world.until("work", "new", |job: &Job| job.uid() != first).await;
}

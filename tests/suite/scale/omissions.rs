//! Declarations that drop parts of their objects.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{ResourceExt, core::Selector};
use reconciler_core::{Operator, Watch};
use reconciler_tests::{
    Running, World, scenario,
    scripted::{Script, Widget, controller, named, run},
};
use serde_json::json;

use crate::{
    children::{create_as, deployment, hook, map, parent, set_value, until_note, until_value, value_of},
    controller::{existing, ready, resize, second_namespace, sent},
};

fn without_data() -> Watch<ConfigMap> {
    Watch::new().omit(["data"])
}

/// Notes the name and the value of each ConfigMap that `get` and `list` find.
fn reader() -> Script<Widget> {
    hook!(|widget, ctx| {
        let listed = ctx.list::<ConfigMap>(&Selector::default()).await?;
        let found = ctx.get("child").await?.into_iter().chain(listed);
        widget.state_mut().note =
            Some(found.map(|it| format!("{}={};", it.name_any(), value_of(&it))).collect());
    })
}

scenario!(hooks_never_see_what_is_omitted_in_any_namespace);
async fn hooks_never_see_what_is_omitted_in_any_namespace(world: World) {
    let other = second_namespace(&world).await;
    existing(&world, &["a"]).await;
    other.create(&named::<Widget>("a")).await;
    world.create(&map("child", "listed")).await;
    let namespaces = [&world.namespace, &other.namespace];
    let _running = run(controller::<Widget>(&world, reader()).namespaces(namespaces).reads(without_data()));
    until_note(&world, "child=;child=;").await;
    until_note(&other, "").await;
    other.create(&map("child", "watched")).await;
    until_note(&other, "child=;child=;").await;
}

scenario!(a_controller_that_omits_takes_nothing_from_another);
async fn a_controller_that_omits_takes_nothing_from_another(world: World) {
    existing(&world, &["a"]).await;
    world.install::<reconciler_tests::Tally>().await;
    world.create(&map("child", "whole")).await;
    let frugal = controller::<reconciler_tests::Tally>(&world, Script::new()).reads(without_data());
    let curious =
        controller::<Widget>(&world, reader()).reads(without_data()).reads(Watch::<ConfigMap>::new());
    let operator = Operator::new(world.operator.clone(), "two").controller(frugal).controller(curious);
    let _running = Running::start(|stop| operator.run_until(stop));
    until_note(&world, "child=whole;child=whole;").await;
}

scenario!(a_write_is_trimmed_for_each_cache_by_its_own_declaration);
async fn a_write_is_trimmed_for_each_cache_by_its_own_declaration(world: World) {
    existing(&world, &["a"]).await;
    world.faults.watches(reconciler_core::testing::Requests::of::<ConfigMap>()).hold();
    let script = hook!(|widget, ctx| {
        let applied = ctx.apply(map("child", "whole")).await?;
        let seen = [applied].into_iter().chain(ctx.children().await?).chain(ctx.get("child").await?);
        widget.state_mut().tags = seen.map(|it| value_of(&it)).collect();
    });
    let _running =
        run(controller::<Widget>(&world, script).owns(without_data()).reads(Watch::<ConfigMap>::new()));
    assert_eq!(ready(&world, "a").await.state().tags, ["", "", "whole"]);
}

scenario!(drift_in_an_omitted_part_is_repaired_and_a_restart_writes_nothing);
async fn drift_in_an_omitted_part_is_repaired_and_a_restart_writes_nothing(world: World) {
    existing(&world, &["a"]).await;
    let script = parent();
    let start = || run(controller::<Widget>(&world, script.clone()).owns(without_data()));
    let running = start();
    ready(&world, "a").await;
    set_value(&world, "child", "drifted").await;
    until_value(&world, "child", "0").await;
    running.stop().await;

    world.faults.clear_log();
    let _running = start();
    script.settle(&world).await;
    assert_eq!(sent::<ConfigMap>(&world), ["get child -> 200"]);
}

scenario!(a_take_over_removes_what_is_omitted_too);
async fn a_take_over_removes_what_is_omitted_too(world: World) {
    existing(&world, &["a"]).await;
    let mut old = map("child", "old");
    old.data.get_or_insert_default().insert("debug".into(), "1".into());
    create_as(&world, "old-operator", &old).await;
    let owning = controller::<Widget>(&world, parent()).owns(without_data().adopt());
    let _running = run(owning.former_field_managers(["old-operator"]));
    ready(&world, "a").await;
    assert_eq!(json!(world.get::<ConfigMap>("child").await.data), json!({"value": "0"}));
}

scenario!(omitting_the_status_of_a_child_costs_no_request);
async fn omitting_the_status_of_a_child_costs_no_request(world: World) {
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| {
        let web = ctx.apply(deployment(&json!({}), &json!({}))).await?;
        widget.state_mut().note = Some(format!("{:?}", web.status));
    });
    let owning =
        controller::<Widget>(&world, script.clone()).owns(Watch::<Deployment>::new().omit(["status"]));
    let _running = run(owning);
    until_note(&world, "None").await;
    world.patch_status::<Deployment>("web", json!({"replicas": 1})).await;
    resize(&world, "a", 1).await;
    ready(&world, "a").await;
    script.settle(&world).await;
    until_note(&world, "None").await;
    assert_eq!(sent::<Deployment>(&world), ["patch web -> 201"]);
}

scenario!(embedded: a_path_that_cannot_be_omitted_ends_the_run);
async fn a_path_that_cannot_be_omitted_ends_the_run(world: World) {
    let owning =
        controller::<Widget>(&world, parent()).owns(Watch::<ConfigMap>::new().omit(["metadata.labels"]));
    let error = run(owning).ended().await.unwrap_err();
    assert!(error.contains(r#"the watch on configmaps cannot omit "metadata.labels""#), "{error}");
}

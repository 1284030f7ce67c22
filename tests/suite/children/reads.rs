//! Reading is subscribing.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::ConfigMap, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, CustomResource, CustomResourceExt, ResourceExt, api::PropagationPolicy, core::Selector};
use reconciler_core::{
    Controller, Watch,
    testing::{Requests, Verb},
};
use reconciler_tests::{
    World, eventually, scenario,
    scripted::{Hook, Script, Widget, controller, run},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{failure, hook, map, set_value, until_note, value_of};
use crate::controller::{existing, passes, ready, resize, sent};

/// Notes the value of the ConfigMap `settings-<size>`.
pub(super) fn reader() -> Script<Widget> {
    hook!(|widget, ctx| {
        let settings = ctx.get(&format!("settings-{}", widget.spec.size)).await?;
        widget.state_mut().note = Some(settings.as_ref().map_or("none".into(), value_of));
    })
}

/// Leaves waking to the subscription alone.
fn without_retries(world: &World, script: &Script<Widget>) -> Controller<Widget> {
    controller::<Widget>(world, script.clone()).backoff(Duration::MAX, Duration::MAX)
}

scenario!(a_reader_is_woken_when_its_object_appears_changes_or_goes);
async fn a_reader_is_woken_when_its_object_appears_changes_or_goes(world: World) {
    existing(&world, &["a"]).await;
    let script = reader();
    let _running = run(without_retries(&world, &script).reads(Watch::<ConfigMap>::new()));
    until_note(&world, "none").await;
    world.create(&map("unrelated", "")).await;
    world.create(&map("settings-0", "first")).await;
    until_note(&world, "first").await;
    set_value(&world, "settings-0", "second").await;
    until_note(&world, "second").await;
    world.delete::<ConfigMap>("settings-0").await;
    until_note(&world, "none").await;
    assert_eq!(passes(&world, &script, "a").await, 4);
    assert_eq!(sent::<ConfigMap>(&world), [""; 0]);
}

scenario!(a_subscription_ends_with_the_first_pass_that_does_not_read);
async fn a_subscription_ends_with_the_first_pass_that_does_not_read(world: World) {
    existing(&world, &["a"]).await;
    world.create(&map("settings-0", "old")).await;
    world.create(&map("settings-1", "new")).await;
    let script = reader();
    let _running = run(without_retries(&world, &script).reads(Watch::<ConfigMap>::new()));
    until_note(&world, "old").await;
    resize(&world, "a", 1).await;
    until_note(&world, "new").await;
    script.settle(&world).await;
    set_value(&world, "settings-0", "ignored").await;
    assert_eq!(passes(&world, &script, "a").await, 2);
    set_value(&world, "settings-1", "newer").await;
    until_note(&world, "newer").await;
}

scenario!(a_change_between_the_read_and_the_end_of_the_pass_is_not_lost);
async fn a_change_between_the_read_and_the_end_of_the_pass_is_not_lost(world: World) {
    existing(&world, &["a"]).await;
    world.create(&map("settings-0", "old")).await;
    let (user, status) = (world.clone(), Requests::of::<Widget>().subresource("status"));
    world
        .faults
        .on(status)
        .once()
        .before(move |_| async move { set_value(&user, "settings-0", "new").await });
    let _running = run(without_retries(&world, &reader()).reads(Watch::<ConfigMap>::new()));
    until_note(&world, "new").await;
}

scenario!(a_reader_by_selector_is_woken_by_what_enters_changes_or_leaves);
async fn a_reader_by_selector_is_woken_by_what_enters_changes_or_leaves(world: World) {
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| {
        let found = ctx.list(&Selector::from_iter([("tier", "web")])).await?;
        widget.state_mut().note = Some(found.iter().map(value_of).collect());
    });
    let label = async |name: &str, tier: Value| {
        world.patch::<ConfigMap>(name, json!({"metadata": {"labels": {"tier": tier}}})).await;
    };
    let _running = run(without_retries(&world, &script).reads(Watch::<ConfigMap>::new()));
    until_note(&world, "").await;
    for name in ["x", "y", "z"] {
        world.create(&map(name, name)).await;
    }
    label("z", "db".into()).await;
    label("y", "web".into()).await;
    until_note(&world, "y").await;
    label("x", "web".into()).await;
    until_note(&world, "xy").await;
    set_value(&world, "y", "Y").await;
    until_note(&world, "xY").await;
    label("x", Value::Null).await;
    until_note(&world, "Y").await;
    assert_eq!(passes(&world, &script, "a").await, 5);
}

scenario!(reads_see_our_own_writes);
async fn reads_see_our_own_writes(world: World) {
    existing(&world, &["a"]).await;
    world.faults.watches(Requests::of::<ConfigMap>()).hold();
    let web = Selector::from_iter([("tier", "web")]);
    let script = hook!(|widget, ctx| for value in ["first", "second", "gone"] {
        let mut child = map("child", value);
        child.labels_mut().insert("tier".into(), "web".into());
        match value {
            "gone" => ctx.delete(&child, PropagationPolicy::Background).await?,
            _ => drop(ctx.apply(child).await?),
        }
        let read = ctx.get("child").await?.into_iter().chain(ctx.list(&web).await?);
        widget.state_mut().tags.push(Vec::from_iter(read.map(|map| value_of(&map))).join(" "));
    });
    let _running = run(without_retries(&world, &script).owns(Watch::<ConfigMap>::new()));
    assert_eq!(ready(&world, "a").await.state().tags, ["first first", "second second", ""]);
    assert_eq!(
        sent::<ConfigMap>(&world),
        ["patch child -> 201", "patch child -> 200", "delete child -> 200"]
    );
}

scenario!(reads_see_our_own_writes_through_another_watch_of_the_kind);
async fn reads_see_our_own_writes_through_another_watch_of_the_kind(world: World) {
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| {
        let mut child = map("child", widget.spec.size);
        child.labels_mut().insert("tier".into(), "web".into());
        match widget.spec.size {
            2 => ctx.delete(&child, PropagationPolicy::Background).await?,
            _ => drop(ctx.apply(child).await?),
        }
        widget.state_mut().note = ctx.get("child").await?.as_ref().map(value_of);
    });
    let labelled = Watch::<ConfigMap>::new().labels(Selector::from_iter([("tier", "web")]));
    let start = |owned| run(without_retries(&world, &script).reads(Watch::<ConfigMap>::new()).owns(owned));
    let running = start(Watch::new());
    ready(&world, "a").await;
    running.stop().await;

    world.faults.watches(Requests::of::<ConfigMap>()).hold();
    let _running = start(labelled);
    for (size, seen) in [(1, Some("1")), (2, None)] {
        resize(&world, "a", size).await;
        assert_eq!(ready(&world, "a").await.state().note.as_deref(), seen);
    }
}

scenario!(a_child_that_is_also_read_has_no_second_echo);
async fn a_child_that_is_also_read_has_no_second_echo(world: World) {
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| {
        ctx.apply(map("child", "")).await?;
        ctx.get::<ConfigMap>("child").await?;
    });
    let _running = run(without_retries(&world, &script)
        .reads(Watch::<ConfigMap>::new())
        .owns(Watch::<ConfigMap>::new()));
    ready(&world, "a").await;
    assert_eq!(passes(&world, &script, "a").await, 1);
}

async fn check_recovery_from_forbidden(world: World, script: Script<Widget>) {
    existing(&world, &["a"]).await;
    let forbidden = world.faults.on(Requests::of::<ConfigMap>().verb(Verb::List)).fail(403);
    let _running = run(without_retries(&world, &script).owns(Watch::<ConfigMap>::new()));
    let message = failure(&world, "KindUnavailable").await;
    assert!(message.contains("configmaps is forbidden: grant list and watch"), "{message}");
    forbidden.remove();
    ready(&world, "a").await;
    assert_eq!(script.count(Hook::Reconcile, "a"), 2);
}

scenario!(reading_a_forbidden_kind_fails_until_it_is_granted);
async fn reading_a_forbidden_kind_fails_until_it_is_granted(world: World) {
    check_recovery_from_forbidden(world, reader()).await;
}

scenario!(pruning_a_forbidden_kind_fails_until_it_is_granted);
async fn pruning_a_forbidden_kind_fails_until_it_is_granted(world: World) {
    check_recovery_from_forbidden(world, hook!(|widget, ctx| ctx.prune::<ConfigMap>().await?)).await;
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "tests.example.com", version = "v1", kind = "Latecomer", namespaced)]
struct LatecomerSpec {}

scenario!(reading_a_kind_that_is_not_installed_fails_until_it_is);
async fn reading_a_kind_that_is_not_installed_fails_until_it_is(world: World) {
    existing(&world, &["a"]).await;
    // An earlier run on this cluster may have left it behind.
    let crds = Api::<CustomResourceDefinition>::all(world.client.clone());
    world.install::<Latecomer>().await;
    crds.delete(Latecomer::crd_name(), &Default::default()).await.unwrap();
    eventually("the CRD to go", async || crds.get_opt(Latecomer::crd_name()).await.unwrap().is_none()).await;
    let latecomers = world.api::<Latecomer>();
    eventually("the kind to go", async || latecomers.list(&Default::default()).await.is_err()).await;

    let script = hook!(|widget, ctx| ctx.get::<Latecomer>("any").await?);
    let _running = run(without_retries(&world, &script).reads(Watch::<Latecomer>::new()));
    let message = failure(&world, "KindUnavailable").await;
    assert!(message.contains("latecomers.tests.example.com is not installed"), "{message}");
    world.install::<Latecomer>().await;
    ready(&world, "a").await;
}

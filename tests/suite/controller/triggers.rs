//! Passes that something other than the object asks for.

use futures::{channel::mpsc, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use reconciler_core::{ObjectKey, Watch, testing::Verb};
use reconciler_tests::{
    World, eventually, scenario,
    scripted::{Hook, Widget, controller, named, run},
};
use serde_json::json;

use super::{existing, passes, ready, second_namespace, sent, watch_on, widgets};

/// The widget that the label `widget` names.
fn target(map: &ConfigMap) -> Option<ObjectKey> {
    let name = map.labels().get("widget")?;
    assert_ne!(name, "poison");
    Some(ObjectKey::namespaced(&map.namespace()?, name))
}

async fn point_at(world: &World, widget: &str) {
    world.patch::<ConfigMap>("pointer", json!({"metadata": {"labels": {"widget": widget}}})).await;
}

scenario!(a_mapping_function_wakes_the_keys_of_the_old_state_and_of_the_new);
async fn a_mapping_function_wakes_the_keys_of_the_old_state_and_of_the_new(world: World) {
    existing(&world, &["a", "b", "c"]).await;
    let script = Widget::script();
    let _running = run(controller::<Widget>(&world, script.clone()).watches(Watch::new(), target));
    ready(&world, "c").await;
    world.create(&named::<ConfigMap>("pointer")).await;
    point_at(&world, "a").await;
    script.reached(Hook::Reconcile, "a", 2).await;
    point_at(&world, "b").await;
    script.reached(Hook::Reconcile, "a", 3).await;
    script.reached(Hook::Reconcile, "b", 2).await;
    world.delete::<ConfigMap>("pointer").await;
    script.reached(Hook::Reconcile, "b", 3).await;
    assert_eq!([passes(&world, &script, "a").await, script.count(Hook::Reconcile, "c")], [3, 1]);
}

scenario!(a_mapping_function_that_panics_on_one_state_still_maps_the_other);
async fn a_mapping_function_that_panics_on_one_state_still_maps_the_other(world: World) {
    existing(&world, &["a"]).await;
    world.create(&named::<ConfigMap>("pointer")).await;
    point_at(&world, "a").await;
    let script = Widget::script();
    let _running = run(controller::<Widget>(&world, script.clone()).watches(Watch::new(), target));
    ready(&world, "a").await;
    point_at(&world, "poison").await;
    script.reached(Hook::Reconcile, "a", 2).await;
    point_at(&world, "a").await;
    script.reached(Hook::Reconcile, "a", 3).await;
    assert!(!world.logs.containing("the mapping function of a watch failed").is_empty());
}

scenario!(a_stream_wakes_its_keys_and_may_name_no_object_or_end);
async fn a_stream_wakes_its_keys_and_may_name_no_object_or_end(world: World) {
    existing(&world, &["a", "b"]).await;
    let (script, (wake, keys)) = (Widget::script(), mpsc::unbounded());
    let _running = run(controller::<Widget>(&world, script.clone()).triggers(keys).triggers(stream::empty()));
    ready(&world, "b").await;
    script.settle(&world).await;
    world.faults.clear_log();
    for name in ["nobody", "", "../a", "a"] {
        wake.unbounded_send(ObjectKey::namespaced(&world.namespace, name)).unwrap();
    }
    drop(wake);
    script.reached(Hook::Reconcile, "a", 2).await;
    assert_eq!(passes(&world, &script, "b").await, 1);
    assert_eq!(sent::<Widget>(&world), [""; 0]);
}

scenario!(a_key_outside_the_namespace_is_ignored_even_while_the_watch_is_refused);
async fn a_key_outside_the_namespace_is_ignored_even_while_the_watch_is_refused(world: World) {
    let elsewhere = second_namespace(&world).await;
    existing(&elsewhere, &["there"]).await;
    existing(&world, &["here"]).await;
    let (script, (wake, keys)) = (Widget::script(), mpsc::unbounded());
    let _running = run(controller::<Widget>(&world, script.clone()).triggers(keys));
    ready(&world, "here").await;
    let watch = watch_on::<Widget>(&world).await;
    world.faults.on(widgets(Verb::Watch)).fail(403);
    watch.cut();
    eventually("the refusal", async || !world.logs.containing("is forbidden").is_empty()).await;
    wake.unbounded_send(ObjectKey::namespaced(&elsewhere.namespace, "there")).unwrap();
    wake.unbounded_send(ObjectKey::namespaced(&world.namespace, "here")).unwrap();
    script.reached(Hook::Reconcile, "here", 2).await;
    assert_eq!(script.count(Hook::Reconcile, "there"), 0);
}

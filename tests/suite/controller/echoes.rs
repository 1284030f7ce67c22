//! Our own writes start no pass, and everyone else's do.

use std::time::Duration;

use futures::channel::mpsc;
use reconciler_core::{
    ObjectKey, Operator,
    prelude::*,
    testing::{Exchange, Requests, Verb},
};
use reconciler_tests::{
    Gate, Running, World, eventually, scenario,
    scripted::{Hook, Script, Widget, build, controller, run, start},
};
use serde_json::json;
use tokio::time::sleep;

use super::{drop_bookmarks, existing, gaps, passes, ready, resize, sent, status_writes, watch_on, widgets};

/// Would never come to rest if an echo started a pass.
fn restless() -> Script<Widget> {
    Widget::script().reconcile(|widget, earlier| {
        widget.state_mut().note = Some(earlier.to_string());
        build(widget)
    })
}

/// Keeps the reply to the first status write from the controller.
fn hold_reply(world: &World) -> Gate {
    let gate = Gate::new();
    let held = gate.clone();
    world.faults.on(status_writes("a")).once().after(move |_| async move { held.pass().await });
    gate
}

scenario!(our_own_writes_start_no_pass);
async fn our_own_writes_start_no_pass(world: World) {
    existing(&world, &["a"]).await;
    let script = restless();
    let _running = start::<Widget>(&world, &script).await;
    ready(&world, "a").await;
    assert_eq!(passes(&world, &script, "a").await, 1);
}

scenario!(an_echo_that_overtakes_its_reply_starts_no_pass);
async fn an_echo_that_overtakes_its_reply_starts_no_pass(world: World) {
    existing(&world, &["a"]).await;
    let (reply, shown) = (hold_reply(&world), world.faults.watches(Requests::of::<Widget>()).rewrite(Some));
    let script = restless();
    let _running = start::<Widget>(&world, &script).await;
    eventually("both echoes", async || shown.hits() >= 2).await;
    reply.open();
    assert_eq!(passes(&world, &script, "a").await, 1);
}

scenario!(a_change_between_our_write_and_its_reply_starts_a_pass);
async fn a_change_between_our_write_and_its_reply_starts_a_pass(world: World) {
    existing(&world, &["a"]).await;
    let (reply, shown) = (hold_reply(&world), world.faults.watches(Requests::of::<Widget>()).rewrite(Some));
    let script = restless();
    let _running = start::<Widget>(&world, &script).await;
    reply.reached(1).await;
    resize(&world, "a", 1).await;
    eventually("the echoes and the change", async || shown.hits() >= 3).await;
    reply.open();
    assert_eq!(ready(&world, "a").await.state().id.unwrap(), "id-1");
    assert_eq!(passes(&world, &script, "a").await, 2);
}

scenario!(a_change_that_our_write_was_merged_onto_starts_a_pass_even_through_a_relist);
async fn a_change_that_our_write_was_merged_onto_starts_a_pass_even_through_a_relist(world: World) {
    existing(&world, &["a"]).await;
    let held = world.faults.watches(Requests::of::<Widget>()).hold();
    let script = Widget::script();
    let hook = script.hold(Hook::Reconcile, "a");
    let _running = start::<Widget>(&world, &script).await;
    hook.reached(1).await;
    world.patch::<Widget>("a", json!({"metadata": {"labels": {"late": "yes"}}})).await;
    hook.open();
    ready(&world, "a").await;
    watch_on::<Widget>(&world).await.expire();
    held.remove();
    assert_eq!(passes(&world, &script, "a").await, 2);
    assert!(script.calls(Hook::Reconcile, "a")[1].object.metadata.labels.is_some());
}

scenario!(a_relist_starts_a_pass_for_what_others_changed_and_for_nothing_else);
async fn a_relist_starts_a_pass_for_what_others_changed_and_for_nothing_else(world: World) {
    existing(&world, &["changed", "same"]).await;
    let held = world.faults.watches(Requests::of::<Widget>()).hold();
    let script = restless();
    let _running = start::<Widget>(&world, &script).await;
    ready(&world, "changed").await;
    ready(&world, "same").await;
    world.patch_status::<Widget>("changed", json!({"foreign": "theirs"})).await;
    watch_on::<Widget>(&world).await.expire();
    script.reached(Hook::Reconcile, "changed", 2).await;
    held.remove();
    assert_eq!([passes(&world, &script, "changed").await, script.count(Hook::Reconcile, "same")], [2, 1]);
}

#[derive(GenReconciler)]
#[reconciler(resource = Widget, no_finalizer)]
struct Annotator;

scenario!(a_write_of_another_controller_in_the_process_is_no_echo);
async fn a_write_of_another_controller_in_the_process_is_no_echo(world: World) {
    existing(&world, &["a"]).await;
    let builder = Widget::script().reconcile(|widget, _| {
        widget.state_mut().phase = widget.state().note;
        build(widget)
    });
    let annotator = Script::<Widget>::new().reconcile(|widget, _| {
        widget.state_mut().note = widget.state().id;
        Ok(Outcome::Done)
    });
    let operator = Operator::new(world.operator.clone(), "two")
        .controller(controller::<Widget>(&world, builder))
        .controller(controller::<Annotator>(&world, annotator).agent("annotator"));
    let _running = Running::start(|stop| operator.run_until(stop));
    for size in 1..4 {
        resize(&world, "a", size).await;
        let id = Some(format!("id-{size}"));
        world.until("a", "handed there and back", |widget: &Widget| widget.state().phase == id).await;
    }
}

scenario!(a_late_echo_starts_no_pass_after_a_restore_of_etcd_that_changed_no_object);
async fn a_late_echo_starts_no_pass_after_a_restore_of_etcd_that_changed_no_object(world: World) {
    existing(&world, &["a"]).await;
    drop_bookmarks(&world);
    let (script, (wake, keys)) = (restless(), mpsc::unbounded());
    let _running = run(controller::<Widget>(&world, script.clone()).triggers(keys));
    let mut lost = ready(&world, "a").await;
    script.settle(&world).await;
    lost.metadata.name = Some("lost".into());
    lost.metadata.finalizers = None;
    lost.metadata.resource_version = Some("999999999999".into());
    let watch = watch_on::<Widget>(&world).await;
    watch.inject(&json!({"type": "DELETED", "object": lost}));
    world.faults.clear_log();
    watch.expire();
    eventually("a new watch", async || !world.faults.log(&widgets(Verb::Watch)).is_empty()).await;

    let held = watch.hold();
    wake.unbounded_send(ObjectKey::namespaced(&world.namespace, "a")).unwrap();
    eventually("the write", async || sent::<Widget>(&world) == ["patch a/status -> 200"]).await;
    held.remove();
    assert_eq!(passes(&world, &script, "a").await, 2);
}

/// The milliseconds from the reply to the finalizer patch, which `takes` so many, to the status write.
async fn wait_for_echo(takes: u64, watch_lags: u64) -> u128 {
    let (world, takes) = (World::embedded().await, Duration::from_millis(takes));
    existing(&world, &["a"]).await;
    let writes = Requests::of::<Widget>().writes();
    world.faults.on(writes.clone().main_resource()).before(move |_| sleep(takes));
    world.faults.watches(Requests::of::<Widget>()).delay(Duration::from_millis(watch_lags));
    let _running = start::<Widget>(&world, &Widget::script()).await;
    ready(&world, "a").await;
    (gaps(world.faults.log(&writes).iter().map(Exchange::sent_at))[0] - takes).as_millis()
}

#[tokio::test(start_paused = true)]
async fn a_second_write_waits_for_the_echo_of_the_first() {
    assert_eq!([wait_for_echo(40, 0).await, wait_for_echo(40, 10).await], [0, 10]);
}

#[tokio::test(start_paused = true)]
async fn it_waits_no_longer_than_the_first_took_and_at_most_a_tenth_of_a_second() {
    assert_eq!([wait_for_echo(40, 5000).await, wait_for_echo(1000, 5000).await], [40, 100]);
}

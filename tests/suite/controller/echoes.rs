//! Our own writes start no pass, and everyone else's do.

use reconciler_core::{Operator, prelude::*, testing::Requests};
use reconciler_tests::{
    Gate, Running, World, eventually, scenario,
    scripted::{Hook, Script, Widget, build, controller, start},
};
use serde_json::json;

use super::{existing, passes, ready, resize, status_writes, watch_on};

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

//! Requests and hook calls per step of an object's life, with events off.

use super::fixtures::*;

async fn start_without_events(world: &World, script: &Script<Widget>) -> Running {
    world.install::<Widget>().await;
    let running = run(controller::<Widget>(world, script.clone()).events(false));
    script.settle(world).await;
    world.faults.clear_log();
    running
}

/// Every request of any kind since the last call, but for watches and the harness's own objects.
async fn spent(world: &World, script: &Script<Widget>) -> Vec<String> {
    script.settle(world).await;
    let counted = Requests::all().matching(|it| it.verb != Verb::Watch && !is_sentinel(it));
    let spent = traffic_of(world, &counted);
    world.faults.clear_log();
    spent
}

scenario!(a_create_costs_two_requests_an_update_one_and_a_delete_two);
async fn a_create_costs_two_requests_an_update_one_and_a_delete_two(world: World) {
    let script = Widget::script();
    let _running = start_without_events(&world, &script).await;

    create(&world, &[]).await;
    assert_eq!(spent(&world, &script).await, ["patch 200", "status 200"]);
    assert_eq!(script.count(Reconcile, A), 1);

    resize(&world, 2).await;
    assert_eq!(spent(&world, &script).await, ["status 200"]);
    assert_eq!(script.count(Reconcile, A), 2);

    world.delete::<Widget>(A).await;
    assert_eq!(spent(&world, &script).await, ["status 200", "patch 200"]);
    assert_eq!((script.count(Reconcile, A), script.count(Finalize, A)), (2, 1));
    world.gone::<Widget>(A).await;
}

scenario!(a_delete_costs_one_request_if_finalize_changes_nothing);
async fn a_delete_costs_one_request_if_finalize_changes_nothing(world: World) {
    let script = Widget::script().finalize(|_, _| Ok(Outcome::Done));
    let _running = start_without_events(&world, &script).await;
    for (round, others) in [&[][..], &[THEIRS]].into_iter().enumerate() {
        create_settled(&world, &script, others).await;
        world.delete::<Widget>(A).await;
        assert_eq!(spent(&world, &script).await, ["patch 200"]);
        assert_eq!(script.count(Finalize, A), round + 1);
    }
}

scenario!(an_unchanged_object_costs_nothing_when_woken_or_after_a_restart);
async fn an_unchanged_object_costs_nothing_when_woken_or_after_a_restart(world: World) {
    let script = Widget::script();
    let running = start_without_events(&world, &script).await;
    create_settled(&world, &script, &[]).await;

    touch::<Widget>(&world, "once").await;
    assert_eq!(spent(&world, &script).await, NOTHING);
    assert_eq!(script.count(Reconcile, A), 2);

    running.stop().await;
    let _running = run(controller::<Widget>(&world, script.clone()).events(false));
    script.reached(Reconcile, A, 3).await;
    script.settle(&world).await;
    assert_eq!(traffic(&world), NOTHING);
    assert_eq!(script.count(Reconcile, A), 3);
}

scenario!(status_is_a_merge_patch_of_the_difference_with_a_precondition);
async fn status_is_a_merge_patch_of_the_difference_with_a_precondition(world: World) {
    let script = Widget::script().reconcile(|widget, earlier| {
        widget.state_mut().note = (earlier == 0).then(|| "at first".into());
        widget.state_mut().phase = (earlier > 0).then(|| "later".into());
        build(widget)
    });
    let _running = start_without_events(&world, &script).await;
    create_settled(&world, &script, &[]).await;

    let touched = touch::<Widget>(&world, "once").await;
    script.settle(&world).await;
    let [write] = world.faults.log(&status_writes()).try_into().unwrap();
    assert_eq!(write.content_type.as_deref(), Some("application/merge-patch+json"));
    assert_eq!(write.json()["metadata"]["resourceVersion"], json!(touched.resource_version()));
    assert_eq!(write.json()["status"], json!({ "note": null, "phase": "later" }));
}

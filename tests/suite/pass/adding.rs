//! Adding the finalizer.

use super::fixtures::*;

scenario!(reconcile_runs_once_the_finalizer_is_stored_in_the_same_pass);
async fn reconcile_runs_once_the_finalizer_is_stored_in_the_same_pass(world: World) {
    let script = Widget::script();
    let gate = script.hold(Reconcile, A);
    world.install::<Widget>().await;
    let created = create(&world, &["z.example.com/z", THEIRS]).await;
    // With no events, nothing can start a second pass.
    world.faults.watches(Requests::all()).hold();
    let _running = start::<Widget>(&world, &script).await;

    gate.reached(1).await;
    let (stored, seen) = (world.get::<Widget>(A).await, script.calls(Reconcile, A).remove(0).object);
    assert_eq!(stored.finalizers(), ["z.example.com/z", THEIRS, OURS]);
    assert_eq!(
        (seen.finalizers(), seen.resource_version()),
        (stored.finalizers(), stored.resource_version())
    );

    let patch = world.faults.log(&finalizer_writes()).remove(0);
    assert_eq!(patch.content_type.as_deref(), Some("application/merge-patch+json"));
    let metadata =
        json!({ "finalizers": stored.finalizers(), "resourceVersion": created.resource_version() });
    assert_eq!(patch.json(), json!({ "metadata": metadata }));
}

scenario!(a_finalizer_that_another_client_adds_meanwhile_is_kept);
async fn a_finalizer_that_another_client_adds_meanwhile_is_kept(world: World) {
    just_before(&world, finalizer_writes(), |world| async move { set_finalizers(&world, &[THEIRS]).await });
    let _running = start::<Widget>(&world, &Widget::script()).await;
    create(&world, &[]).await;

    assert_eq!(ready(&world).await.finalizers(), [THEIRS, OURS]);
    assert_eq!(traffic(&world)[..3], ["patch 409", "get 200", "patch 200"]);
    assert_no_complaints(&world);
}

scenario!(a_conflict_starts_over_from_the_fresh_object);
async fn a_conflict_starts_over_from_the_fresh_object(world: World) {
    just_before(&world, finalizer_writes(), |world| async move { resize(&world, 7).await });
    let script = Widget::script();
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    ready(&world).await;
    assert_eq!(script.calls(Reconcile, A)[0].object.spec.size, 7);
}

scenario!(an_object_that_begins_deletion_meanwhile_gets_no_finalizer_and_no_hook);
async fn an_object_that_begins_deletion_meanwhile_gets_no_finalizer_and_no_hook(world: World) {
    let deleted =
        just_before(&world, finalizer_writes(), |world| async move { world.delete::<Widget>(A).await });
    let script = Widget::script();
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[THEIRS]).await;

    script.settle(&world).await;
    assert_eq!((deleted.hits(), script.all_calls().len()), (1, 0));
    assert_eq!(world.get::<Widget>(A).await.finalizers(), [THEIRS]);
    assert_eq!(writes(&world), ["patch 409"]);
    assert_no_complaints(&world);
}

scenario!(a_forbidden_finalizer_keeps_the_hook_from_running, a_failed_finalizer_keeps_the_hook_from_running);
async fn a_forbidden_finalizer_keeps_the_hook_from_running(world: World) {
    refuse_the_finalizer(world, 403).await;
}

async fn a_failed_finalizer_keeps_the_hook_from_running(world: World) {
    refuse_the_finalizer(world, 500).await;
}

async fn refuse_the_finalizer(world: World, code: u16) {
    let refusal = world.faults.on(finalizer_writes()).fail(code);
    let script = Widget::script();
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    eventually("two retries", async || refusal.hits() >= 3).await;
    let event = world.event(A, "FinalizerUpdateFailed").await;
    assert_eq!(event.type_.as_deref(), Some("Warning"));
    assert!(event.note.unwrap().contains("injected fault"));
    // Status never depends on the finalizer.
    assert!(!showing(&world, "Reconciling").await.is_ready());
    assert_eq!(script.count(Reconcile, A), 0);

    refusal.remove();
    assert_eq!(ready(&world).await.finalizers(), [OURS]);
}

scenario!(a_finalizer_whose_reply_was_lost_is_not_added_twice);
async fn a_finalizer_whose_reply_was_lost_is_not_added_twice(world: World) {
    let lost = world.faults.on(finalizer_writes()).once().lose_reply();
    let _running = start::<Widget>(&world, &Widget::script()).await;
    create(&world, &[]).await;

    assert_eq!(ready(&world).await.finalizers(), [OURS]);
    assert_eq!((lost.hits(), world.faults.log(&finalizer_writes()).len()), (1, 1));
}

scenario!(a_finalizer_stripped_from_a_live_object_is_put_back);
async fn a_finalizer_stripped_from_a_live_object_is_put_back(world: World) {
    let script = Widget::script();
    let _running = start::<Widget>(&world, &script).await;
    create_settled(&world, &script, &[]).await;

    set_finalizers(&world, &[]).await;
    world.until(A, "guarded again", |widget: &Widget| widget.finalizers() == [OURS]).await;
    assert_eq!(script.count(Finalize, A), 0);
}

//! Others who write to a live object in mid-pass.

use super::fixtures::*;

/// Adds a condition as another controller would: by rewriting the list.
async fn add_their_condition(world: &World, type_: &str) {
    let mut conditions =
        raw_status::<Widget>(world).await["conditions"].as_array().cloned().unwrap_or_default();
    conditions.push(json!({
        "type": type_, "status": "False", "reason": "Theirs", "message": "not ours",
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    }));
    world.patch_status::<Widget>(A, json!({ "conditions": conditions })).await;
}

scenario!(an_id_is_stored_with_the_generation_that_the_hook_saw);
async fn an_id_is_stored_with_the_generation_that_the_hook_saw(world: World) {
    let script = Widget::script();
    let gate = script.hold(Reconcile, A);
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;
    gate.reached(1).await;

    resize(&world, 2).await;
    gate.admit();
    gate.reached(2).await;
    let widget = world.get::<Widget>(A).await;
    assert_eq!((widget.state().id.as_deref(), widget.state().observed_generation), (Some("id-0"), Some(1)));
    assert_eq!(widget.spec.size, 2);
    let next = script.calls(Reconcile, A).remove(1).object;
    assert_eq!((next.spec.size, next.state().id.as_deref()), (2, Some("id-0")));

    gate.open();
    assert_eq!(ready(&world).await.state().id.as_deref(), Some("id-2"));
    assert_no_complaints(&world);
}

scenario!(what_another_controller_adds_to_the_status_survives_at_any_moment);
async fn what_another_controller_adds_to_the_status_survives_at_any_moment(world: World) {
    let script = Widget::script().finalize(|widget, _| {
        widget.conditions_mut().mark_false(WidgetCondition::Built, "Dismantled", "it is gone");
        dismantle(widget)
    });
    let meddle_before = |requests, type_: &'static str| {
        just_before(&world, requests, move |world| async move { add_their_condition(&world, type_).await })
    };
    let _running = start::<Widget>(&world, &script).await;

    meddle_before(finalizer_writes(), "BeforeTheFinalizer");
    meddle_before(status_writes(), "BeforeTheStatus");
    just_before(&world, status_writes(), |world| async move {
        world.patch_status::<Widget>(A, json!({ "note": "theirs", "foreign": "theirs" })).await
    });
    create_settled(&world, &script, &[THEIRS]).await;

    add_their_condition(&world, "AtRest").await;
    resize(&world, 2).await;
    ready(&world).await;
    script.settle(&world).await;

    meddle_before(finalizer_writes(), "BeforeTheRelease");
    meddle_before(status_writes(), "AfterTheRelease");
    world.delete::<Widget>(A).await;
    let widget = released_and_dismantled(&world).await;

    for type_ in ["BeforeTheFinalizer", "BeforeTheStatus", "AtRest", "BeforeTheRelease", "AfterTheRelease"] {
        let theirs = condition(&widget, type_);
        assert_eq!(
            [&theirs["reason"], &theirs["lastTransitionTime"]],
            ["Theirs", "2020-01-01T00:00:00Z"],
            "{type_}"
        );
    }
    assert_eq!(condition(&widget, "Built")["reason"], "Dismantled");
    let status = raw_status::<Widget>(&world).await;
    assert_eq!([&status["note"], &status["foreign"]], ["theirs", "theirs"]);
    assert_no_complaints(&world);
}

scenario!(where_both_changed_a_value_or_a_list_theirs_stays_and_another_pass_follows);
async fn where_both_changed_a_value_or_a_list_theirs_stays_and_another_pass_follows(world: World) {
    let script = Widget::script().reconcile(|widget, earlier| {
        if earlier == 0 {
            widget.state_mut().note = Some("ours".into());
            widget.state_mut().tags = vec!["ours".into()];
        }
        build(widget)
    });
    just_before(&world, status_writes(), |world| async move {
        world.patch_status::<Widget>(A, json!({ "note": "theirs", "tags": ["theirs"] })).await
    });
    world.install::<Widget>().await;
    create(&world, &[]).await;
    // So the second pass is owed to the conflict, not to an event.
    world.faults.watches(Requests::all()).hold();
    let _running = start::<Widget>(&world, &script).await;

    script.reached(Reconcile, A, 2).await;
    let status = ready(&world).await.state();
    assert_eq!((status.note.as_deref(), status.id.as_deref()), (Some("theirs"), Some("id-0")));
    assert_eq!(status.tags, ["theirs"]);
    assert_eq!(traffic(&world), ["patch 200", "status 409", "get 200", "status 200"]);
}

scenario!(a_status_that_another_has_already_stored_is_not_sent_again);
async fn a_status_that_another_has_already_stored_is_not_sent_again(world: World) {
    let other = world.clone();
    world.faults.on(status_writes()).once().before(|write| async move {
        other.patch_status::<Widget>(A, write.json()["status"].take()).await;
    });
    let script = Widget::script();
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    ready(&world).await;
    script.settle(&world).await;
    assert_eq!(writes(&world), ["patch 200", "status 409"]);
}

scenario!(an_id_is_stored_although_deletion_began_in_mid_pass);
async fn an_id_is_stored_although_deletion_began_in_mid_pass(world: World) {
    just_before(&world, status_writes(), |world| async move { world.delete::<Widget>(A).await });
    let script = Widget::script();
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    world.gone::<Widget>(A).await;
    assert_eq!(script.calls(Finalize, A)[0].object.state().id.as_deref(), Some("id-0"));
}

scenario!(a_failed_status_write_is_reported_and_retried);
async fn a_failed_status_write_is_reported_and_retried(world: World) {
    world.faults.on(status_writes()).times(2).fail(500);
    let _running = start::<Widget>(&world, &Widget::script()).await;
    create(&world, &[]).await;

    ready(&world).await;
    assert_eq!(world.event(A, "UpdateFailed").await.type_.as_deref(), Some("Warning"));
}

scenario!(a_permanent_failure_is_retried_until_its_status_is_stored);
async fn a_permanent_failure_is_retried_until_its_status_is_stored(world: World) {
    let fault = world.faults.on(status_writes()).times(2).fail(500);
    let script = Widget::script().reconcile(|_, _| Err(Failure::from("no such size").permanent()));
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    showing(&world, "Stalled").await;
    assert_eq!(fault.hits(), 2);
}

scenario!(an_id_whose_write_failed_reaches_the_next_hook);
async fn an_id_whose_write_failed_reaches_the_next_hook(world: World) {
    world.faults.on(status_writes()).once().fail(500);
    world.faults.on(status_writes()).once().fail(403);
    let script = Widget::script().reconcile(|widget, earlier| {
        widget.state_mut().note.get_or_insert(format!("made in pass {earlier}"));
        build(widget)
    });
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    assert_eq!(ready(&world).await.state().note.as_deref(), Some("made in pass 0"));
}

scenario!(embedded: a_shutdown_names_the_object_whose_status_was_never_stored);
async fn a_shutdown_names_the_object_whose_status_was_never_stored(world: World) {
    world.faults.on(status_writes()).fail(500);
    let running = start::<Widget>(&world, &Widget::script()).await;
    create(&world, &[]).await;
    world.event(A, "UpdateFailed").await;

    running.stop().await;
    let lines = world.logs.containing("stopped with a status unwritten");
    assert!(lines.iter().any(|line| line.contains(&format!("key=test/{A}"))), "{lines:?}");
}

scenario!(embedded: writes_that_hang_are_given_up_and_retried);
async fn writes_that_hang_are_given_up_and_retried(world: World) {
    let hung = [finalizer_writes(), status_writes()].map(|writes| world.faults.on(writes).once().hang());
    let _running = start::<Widget>(&world, &Widget::script()).await;
    create(&world, &[]).await;

    ready(&world).await;
    assert_eq!(hung.map(|rule| rule.hits()), [1, 1]);
}

//! Writes that a hook asks for in mid-pass.

use super::fixtures::*;

scenario!(edits_to_spec_and_metadata_are_not_stored);
async fn edits_to_spec_and_metadata_are_not_stored(world: World) {
    let scribble = |widget: &mut Widget| {
        widget.spec.size = 9;
        widget.labels_mut().insert("edited".into(), "yes".into());
        widget.finalizers_mut().clear();
        widget.metadata.resource_version = None;
        widget.metadata.name = Some("b".into());
    };
    let script = Script::new()
        .reconcile(move |widget, _| build(widget).inspect(|_| scribble(widget)))
        .finalize(move |widget, _| dismantle(widget).inspect(|_| scribble(widget)));
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[THEIRS]).await;
    assert_eq!(ready(&world).await.finalizers(), [THEIRS, OURS]);

    world.delete::<Widget>(A).await;
    let widget = released_and_dismantled(&world).await;
    assert_eq!((widget.spec.size, widget.labels().len()), (0, 0));
    assert_eq!(widget.finalizers(), [THEIRS]);
}

scenario!(save_status_stores_the_status_in_mid_pass);
async fn save_status_stores_the_status_in_mid_pass(world: World) {
    let gate = Gate::new();
    let saved = gate.clone();
    let script = Widget::script().on(Reconcile, |widget, ctx, _| {
        Box::pin(async move {
            widget.state_mut().note = Some("creating".into());
            ctx.save_status(widget).await?;
            ctx.save_status(widget).await?;
            saved.pass().await;
            widget.state_mut().note = None;
            build(widget)
        })
    });
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    gate.reached(1).await;
    assert_eq!(world.get::<Widget>(A).await.state().note.as_deref(), Some("creating"));
    gate.open();
    assert_eq!(ready(&world).await.state().note, None);
    script.settle(&world).await;
    assert_eq!(traffic(&world), ["patch 200", "status 200", "status 200"]);
    assert_eq!(script.count(Reconcile, A), 1);
}

scenario!(what_save_status_merged_in_is_not_undone_when_the_pass_ends);
async fn what_save_status_merged_in_is_not_undone_when_the_pass_ends(world: World) {
    let script = Widget::script().on(Reconcile, |widget, ctx, _| {
        Box::pin(async move {
            widget.state_mut().phase = Some("creating".into());
            ctx.save_status(widget).await?;
            build(widget)
        })
    });
    just_before(&world, status_writes(), |world| async move {
        resize(&world, 2).await;
        world.patch_status::<Widget>(A, json!({ "note": "theirs" })).await
    });
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    let status = ready(&world).await.state();
    assert_eq!([status.note, status.phase, status.id].map(Option::unwrap), ["theirs", "creating", "id-2"]);
}

scenario!(a_failed_save_status_stops_the_hook);
async fn a_failed_save_status_stops_the_hook(world: World) {
    let gate = Gate::new();
    let went_on = gate.clone();
    let script = Widget::script().on(Reconcile, |widget, ctx, _| {
        Box::pin(async move {
            widget.state_mut().note = Some("creating".into());
            ctx.save_status(widget).await?;
            went_on.pass().await;
            build(widget)
        })
    });
    let refusal = world.faults.on(status_writes()).fail(403);
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    script.reached(Reconcile, A, 3).await;
    assert_eq!(gate.arrivals(), 0);
    refusal.remove();
    gate.open();
    ready(&world).await;
}

fn labelling() -> Script<Widget> {
    Widget::script().on(Reconcile, |widget, ctx, _| {
        Box::pin(async move {
            widget.state_mut().note = Some("set before the patch".into());
            let label = |widget: &mut Widget| {
                widget.labels_mut().insert("example.com/ours".into(), "yes".into());
            };
            ctx.patch(widget, label).await?;
            build(widget)
        })
    })
}

scenario!(patch_stores_metadata_and_keeps_the_status_of_the_hook);
async fn patch_stores_metadata_and_keeps_the_status_of_the_hook(world: World) {
    let script = labelling();
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    let widget = ready(&world).await;
    assert_eq!(widget.labels()["example.com/ours"], "yes");
    assert_eq!(widget.state().note.as_deref(), Some("set before the patch"));
    touch::<Widget>(&world, "again").await;
    script.settle(&world).await;
    assert_eq!(traffic(&world), ["patch 200", "patch 200", "status 200"]);
    assert_eq!(script.count(Reconcile, A), 2);
}

scenario!(patch_keeps_what_another_changed_meanwhile);
async fn patch_keeps_what_another_changed_meanwhile(world: World) {
    just_before(&world, finalizer_writes(), |world| async move {
        touch::<Widget>(&world, "meanwhile").await;
        resize(&world, 2).await
    });
    let _running = start::<Widget>(&world, &labelling()).await;
    create(&world, &[OURS]).await;

    let widget = ready(&world).await;
    assert_eq!(Vec::from_iter(widget.labels().keys()), ["example.com/ours", "touched"]);
    assert_eq!(widget.state().id.as_deref(), Some("id-2"));
}

scenario!(a_hook_that_patches_its_own_spec_ends_up_ready_at_the_new_generation);
async fn a_hook_that_patches_its_own_spec_ends_up_ready_at_the_new_generation(world: World) {
    let script = Widget::script().on(Reconcile, |widget, ctx, _| {
        Box::pin(async move {
            ctx.patch(widget, |widget| widget.spec.size = 5).await?;
            build(widget)
        })
    });
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    let widget = ready(&world).await;
    assert_eq!((widget.spec.size, widget.metadata.generation), (5, Some(2)));
    assert_eq!(widget.state().id.as_deref(), Some("id-5"));
}

scenario!(embedded: a_timeout_in_the_middle_of_save_status_still_shows);
async fn a_timeout_in_the_middle_of_save_status_still_shows(world: World) {
    let script = Widget::script().on(Reconcile, |widget, ctx, _| {
        Box::pin(async move {
            widget.state_mut().note = Some("creating".into());
            ctx.save_status(widget).await?;
            std::future::pending().await
        })
    });
    // The server has stored it, but the hook is cancelled before it knows.
    world.faults.on(status_writes()).once().after(|_| std::future::pending());
    world.install::<Widget>().await;
    let _running = run(controller::<Widget>(&world, script.clone()).pass_timeout(Duration::from_secs(5)));
    create(&world, &[]).await;

    script.reached(Reconcile, A, 2).await;
    let next = script.calls(Reconcile, A).remove(1).object;
    assert_eq!(condition(&next, "Reconciling")["reason"], "TimedOut");
    assert_eq!(traffic(&world)[..4], ["patch 200", "status 200", "get 200", "status 200"]);
}

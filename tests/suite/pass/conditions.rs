//! Conditions as they end up on the server.

use WidgetCondition::{Built, Painted};

use super::fixtures::*;

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// Moves every transition into the past, so that a new stamp shows without waiting for the next second.
async fn backdate(world: &World, script: &Script<Widget>) {
    let mut conditions = raw_status::<Widget>(world).await["conditions"].take();
    for condition in conditions.as_array_mut().unwrap() {
        condition["lastTransitionTime"] = LONG_AGO.into();
    }
    world.patch_status::<Widget>(A, json!({ "conditions": conditions })).await;
    script.settle(world).await;
}

scenario!(ready_is_not_true_beside_a_dependent_of_an_older_generation);
async fn ready_is_not_true_beside_a_dependent_of_an_older_generation(world: World) {
    let script = Widget::script().reconcile(|widget, earlier| match earlier {
        1 | 2 => {
            widget.conditions_mut().mark_true(Built);
            Err("the paint is out".into())
        }
        _ => build(widget),
    });
    let gate = script.hold(Reconcile, A);
    gate.admit();
    let _running = start::<Widget>(&world, &script).await;
    create_settled(&world, &script, &[]).await;

    resize(&world, 2).await;
    for arrivals in [3, 4] {
        gate.admit();
        gate.reached(arrivals).await;
        let widget = world.get::<Widget>(A).await;
        assert_eq!(widget.state().observed_generation, Some(2));
        assert!(!is_true(&widget, "Ready"), "{:?}", widget.status);
    }
    gate.open();
    ready(&world).await;
}

scenario!(unknown_and_then_true_again_in_each_pass_costs_no_write);
async fn unknown_and_then_true_again_in_each_pass_costs_no_write(world: World) {
    let script = Widget::script().reconcile(|widget, _| {
        widget.conditions_mut().mark_unknown(Built, "Checking", "looking at it");
        build(widget)
    });
    let _running = start::<Widget>(&world, &script).await;
    create_settled(&world, &script, &[]).await;

    backdate(&world, &script).await;
    assert_eq!(script.count(Reconcile, A), 2);
    assert_eq!(traffic(&world), NOTHING);
    assert_eq!(condition(&world.get::<Widget>(A).await, "Built")["lastTransitionTime"], LONG_AGO);
}

scenario!(the_transition_time_moves_only_with_the_status);
async fn the_transition_time_moves_only_with_the_status(world: World) {
    let script = Widget::script().reconcile(|widget, _| {
        build(widget)?;
        let size = widget.spec.size;
        widget.conditions_mut().mark_false(Built, format!("Size{size}"), format!("{size} is too small"));
        if size > 0 {
            widget.conditions_mut().mark_unknown(Painted, "Drying", "");
        }
        Ok(Outcome::Done)
    });
    let _running = start::<Widget>(&world, &script).await;
    create_settled(&world, &script, &[]).await;
    backdate(&world, &script).await;

    resize(&world, 1).await;
    let widget =
        world.until(A, "seen", |widget: &Widget| widget.state().observed_generation == Some(2)).await;
    for type_ in ["Built", "Ready"] {
        let shown = condition(&widget, type_);
        assert_eq!(
            [&shown["status"], &shown["reason"], &shown["lastTransitionTime"]],
            ["False", "Size1", LONG_AGO]
        );
    }
    assert!(condition(&widget, "Painted")["lastTransitionTime"].as_str().unwrap() > LONG_AGO);
}

scenario!(every_stored_condition_is_a_valid_metav1_condition);
async fn every_stored_condition_is_a_valid_metav1_condition(world: World) {
    let script = Widget::script().reconcile(|widget, _| {
        widget.conditions_mut().mark_true(Built);
        Err(Failure::from("no paint").permanent())
    });
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;
    showing(&world, "Stalled").await;

    let stored = raw_status::<Widget>(&world).await["conditions"].take();
    let stored = stored.as_array().unwrap();
    assert_eq!(Vec::from_iter(stored.iter().map(|it| &it["type"])), ["Built", "Painted", "Ready", "Stalled"]);
    assert_eq!(stored[0]["reason"], "Built");
    for condition in stored {
        assert_ne!(condition["reason"].as_str().unwrap_or_default(), "", "{condition}");
        assert!(
            condition["message"].is_string() && condition["lastTransitionTime"].is_string(),
            "{condition}"
        );
    }
}

scenario!(a_long_message_and_a_long_note_are_cut_between_characters_and_stored);
async fn a_long_message_and_a_long_note_are_cut_between_characters_and_stored(world: World) {
    let script = Widget::script().reconcile(|widget, _| {
        widget.conditions_mut().mark_false(Built, "Verbose", "€".repeat(40_000));
        Err(Failure::from("€".repeat(40_000)).reason("Verbose").permanent())
    });
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    let assert_cut = |text: &str, limit: usize| {
        assert!((limit - 16..=limit).contains(&text.len()), "{} bytes for a limit of {limit}", text.len());
        assert!(text.starts_with('€') && !text.contains(char::REPLACEMENT_CHARACTER));
    };
    let widget = showing(&world, "Stalled").await;
    for type_ in ["Built", "Ready", "Stalled"] {
        assert_cut(condition(&widget, type_)["message"].as_str().unwrap(), 32 * 1024);
    }
    assert_cut(&world.event(A, "Verbose").await.note.unwrap(), 1024);
}

scenario!(a_reason_that_is_no_identifier_does_not_lose_the_status);
async fn a_reason_that_is_no_identifier_does_not_lose_the_status(world: World) {
    let script = Widget::script().reconcile(|widget, _| {
        widget.conditions_mut().mark_false(Built, "404: \"not found\"\n", "");
        Err(Failure::from("no such size").reason("très long ".repeat(200)).permanent())
    });
    let _running = start::<Widget>(&world, &script).await;
    create(&world, &[]).await;

    assert_eq!(condition(&showing(&world, "Stalled").await, "Built")["status"], "False");
    let is_the_warning = |note: &Option<String>| note.as_deref() == Some("no such size");
    eventually("the warning", async || world.events(A).await.iter().any(|it| is_the_warning(&it.note))).await;
}

scenario!(deletions_own_generation_does_not_unsettle_ready);
async fn deletions_own_generation_does_not_unsettle_ready(world: World) {
    let script = Widget::script().finalize(|widget, _| {
        widget.conditions_mut().mark_true(Built);
        dismantle(widget)
    });
    let _running = start::<Widget>(&world, &script).await;
    create_settled(&world, &script, &[THEIRS]).await;

    world.delete::<Widget>(A).await;
    assert!(is_true(&released_and_dismantled(&world).await, "Ready"));
}

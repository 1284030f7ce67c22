//! Applying a child, and keeping it so.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use reconciler_core::{
    Watch,
    prelude::*,
    testing::{Requests, Verb},
};
use reconciler_tests::{
    Gate, World, eventually, scenario,
    scripted::{Hook, Widget, WidgetCondition, build, condition, controller, named, run},
};
use serde_json::json;

use super::{hook, map, object, owning_maps, parent, set_value, until_note, until_value, value_of};
use crate::controller::{drop_bookmarks, existing, passes, ready, resize, sent, watch_on};

scenario!(a_child_costs_one_request_and_its_echo_no_pass);
async fn a_child_costs_one_request_and_its_echo_no_pass(world: World) {
    existing(&world, &["a"]).await;
    let script = parent();
    let owning = controller::<Widget>(&world, script.clone()).owns(Watch::<ConfigMap>::new());
    let _running = run(owning.field_manager("carpenter"));
    let owner = ready(&world, "a").await;
    let child = world.get::<ConfigMap>("child").await;
    let reference = json!([{
        "apiVersion": "tests.example.com/v1", "kind": "Widget", "name": "a", "uid": owner.uid(),
        "controller": true, "blockOwnerDeletion": true,
    }]);
    assert_eq!(json!(child.owner_references()), reference);
    let manager = json!(child.managed_fields()[0]);
    assert_eq!([&manager["manager"], &manager["operation"]], ["carpenter", "Apply"]);
    assert_eq!(passes(&world, &script, "a").await, 1);

    resize(&world, "a", 1).await;
    until_value(&world, "child", "1").await;
    assert_eq!(passes(&world, &script, "a").await, 2);
    assert_eq!(sent::<ConfigMap>(&world), ["patch child -> 201", "patch child -> 200"]);
}

scenario!(a_dropped_field_is_removed_also_after_a_restart_and_those_of_others_stay);
async fn a_dropped_field_is_removed_also_after_a_restart_and_those_of_others_stay(world: World) {
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| {
        let data = serde_json::Value::from_iter((widget.spec.size..3).map(|n| (n.to_string(), "ours")));
        ctx.apply::<ConfigMap>(object(json!({"metadata": {"name": "child"}, "data": data}))).await?;
    });
    let keys = async || Vec::from_iter(world.get::<ConfigMap>("child").await.data.unwrap().into_keys());
    let running = owning_maps(&world, &script);
    ready(&world, "a").await;
    set_value(&world, "child", "theirs").await;
    resize(&world, "a", 1).await;
    ready(&world, "a").await;
    assert_eq!(keys().await, ["1", "2", "value"]);

    running.stop().await;
    resize(&world, "a", 2).await;
    let _running = owning_maps(&world, &script);
    ready(&world, "a").await;
    assert_eq!(keys().await, ["2", "value"]);
}

scenario!(string_data_is_applied_like_data);
async fn string_data_is_applied_like_data(world: World) {
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| {
        let texts = serde_json::Value::from_iter((widget.spec.size..2).map(|n| (n.to_string(), "text")));
        ctx.apply::<Secret>(object(json!({"metadata": {"name": "child"}, "stringData": texts}))).await?;
    });
    let start = || run(controller::<Widget>(&world, script.clone()).owns(Watch::<Secret>::new()));
    let running = start();
    ready(&world, "a").await;
    resize(&world, "a", 1).await;
    ready(&world, "a").await;
    assert_eq!(json!(world.get::<Secret>("child").await.data), json!({"1": "dGV4dA=="}));

    running.stop().await;
    world.faults.clear_log();
    let _running = start();
    script.settle(&world).await;
    assert_eq!(sent::<Secret>(&world), [""; 0]);
}

scenario!(drift_and_deletion_are_repaired);
async fn drift_and_deletion_are_repaired(world: World) {
    existing(&world, &["a"]).await;
    let _running = owning_maps(&world, &parent());
    let first = until_value(&world, "child", "0").await;
    set_value(&world, "child", "drifted").await;
    until_value(&world, "child", "0").await;
    world.patch::<ConfigMap>("child", json!({"metadata": {"ownerReferences": null}})).await;
    world.until("child", "owned again", |child: &ConfigMap| child.owner_references().len() == 1).await;
    world.delete::<ConfigMap>("child").await;
    assert_ne!(until_value(&world, "child", "0").await.uid(), first.uid());
}

scenario!(a_child_that_came_and_went_while_the_watch_was_down_is_made_again);
async fn a_child_that_came_and_went_while_the_watch_was_down_is_made_again(world: World) {
    existing(&world, &["a"]).await;
    world.faults.watches(Requests::of::<ConfigMap>()).hold();
    let _running = owning_maps(&world, &parent());
    ready(&world, "a").await;
    world.delete::<ConfigMap>("child").await;
    watch_on::<ConfigMap>(&world).await.expire();
    until_value(&world, "child", "0").await;
}

scenario!(a_child_that_was_deleted_or_replaced_behind_a_stale_cache_is_applied);
async fn a_child_that_was_deleted_or_replaced_behind_a_stale_cache_is_applied(world: World) {
    existing(&world, &["a"]).await;
    world.faults.watches(Requests::of::<ConfigMap>()).hold();
    let _running = run(controller::<Widget>(&world, parent()).owns(Watch::<ConfigMap>::new().adopt()));
    ready(&world, "a").await;
    for (size, replaced) in [(1, false), (2, true)] {
        world.delete::<ConfigMap>("child").await;
        if replaced {
            world.create(&map("child", "stray")).await;
        }
        resize(&world, "a", size).await;
        ready(&world, "a").await;
        until_value(&world, "child", &size.to_string()).await;
    }
    assert_eq!(world.logs.complaints(), [""; 0]);
}

scenario!(a_relist_does_not_hide_from_a_filter_that_our_write_was_undone);
async fn a_relist_does_not_hide_from_a_filter_that_our_write_was_undone(world: World) {
    existing(&world, &["a"]).await;
    let script = parent();
    let running = owning_maps(&world, &script);
    ready(&world, "a").await;
    running.stop().await;

    world.faults.watches(Requests::of::<ConfigMap>()).hold();
    resize(&world, "a", 1).await;
    let data_changes = Watch::<ConfigMap>::new().wake_if(|old, new| old.data != new.data);
    let _running = run(controller::<Widget>(&world, script).owns(data_changes));
    ready(&world, "a").await;
    set_value(&world, "child", "0").await;
    watch_on::<ConfigMap>(&world).await.expire();
    until_value(&world, "child", "1").await;
}

scenario!(a_relist_does_not_hide_a_change_to_a_child_behind_our_own);
async fn a_relist_does_not_hide_a_change_to_a_child_behind_our_own(world: World) {
    existing(&world, &["a"]).await;
    world.faults.watches(Requests::of::<ConfigMap>()).hold();
    let script = hook!(|widget, ctx| {
        let child = ctx.get::<ConfigMap>("child").await?;
        widget.state_mut().note = child.and_then(|child| child.labels().get("mood").cloned());
        ctx.apply(map("child", widget.spec.size)).await?;
    });
    let _running = owning_maps(&world, &script);
    ready(&world, "a").await;
    world.patch::<ConfigMap>("child", json!({"metadata": {"labels": {"mood": "fine"}}})).await;
    resize(&world, "a", 1).await;
    ready(&world, "a").await;
    watch_on::<ConfigMap>(&world).await.expire();
    until_note(&world, "fine").await;
}

scenario!(an_object_that_appears_while_a_get_finds_none_is_not_hidden);
async fn an_object_that_appears_while_a_get_finds_none_is_not_hidden(world: World) {
    existing(&world, &["a"]).await;
    let maps = Requests::of::<ConfigMap>();
    let (reply, shown) = (Gate::new(), world.faults.watches(maps.clone()).rewrite(Some));
    let gate = reply.clone();
    world.faults.on(maps.clone().writes()).fail(500);
    world.faults.on(maps.verb(Verb::Get)).once().after(move |_| async move { gate.pass().await });
    let script = hook!(|widget, ctx| {
        let _ = ctx.create_if_absent(map("child", "ours")).await;
        widget.state_mut().note = ctx.get("child").await?.as_ref().map(value_of);
    });
    let _running = owning_maps(&world, &script);
    reply.reached(1).await;
    world.create(&map("child", "theirs")).await;
    eventually("the watch to show it", async || shown.hits() > 0).await;
    world.faults.clear_log();
    reply.open();
    until_note(&world, "theirs").await;
    assert_eq!(sent::<ConfigMap>(&world), [""; 0]);
}

scenario!(a_child_from_before_a_restore_of_etcd_is_not_trusted_for_good);
async fn a_child_from_before_a_restore_of_etcd_is_not_trusted_for_good(world: World) {
    existing(&world, &["a"]).await;
    let script = parent();
    let _running = owning_maps(&world, &script);
    let mut lost = until_value(&world, "child", "0").await;
    script.settle(&world).await;
    lost.metadata.resource_version = Some("999999999999".into());
    lost.data = None;
    drop_bookmarks(&world);
    watch_on::<ConfigMap>(&world).await.inject(&json!({"type": "MODIFIED", "object": lost}));
    let lists = Requests::of::<ConfigMap>().verb(Verb::List);
    eventually("a second list", async || world.faults.log(&lists).len() >= 2).await;
}

scenario!(a_generated_password_never_rotates);
async fn a_generated_password_never_rotates(world: World) {
    existing(&world, &["a"]).await;
    world.faults.watches(Requests::of::<ConfigMap>()).hold();
    world.faults.on(Requests::of::<ConfigMap>().writes()).once().lose_reply();
    let script = hook!(|widget, ctx| {
        let stored = ctx.create_if_absent(map("password", fastrand::u64(..))).await?;
        widget.state_mut().note = Some(value_of(&stored));
    });
    let running = owning_maps(&world, &script);
    let first = ready(&world, "a").await.state().note.unwrap();
    running.stop().await;
    resize(&world, "a", 1).await;
    let _running = owning_maps(&world, &script);
    assert_eq!(ready(&world, "a").await.state().note.unwrap(), first);
    assert_eq!(until_value(&world, "password", &first).await.owner_references().len(), 1);
    assert_eq!(sent::<ConfigMap>(&world), ["create password -> 201", "get password -> 200"]);
}

scenario!(create_if_absent_returns_what_a_stale_cache_has_not_seen);
async fn create_if_absent_returns_what_a_stale_cache_has_not_seen(world: World) {
    existing(&world, &["a"]).await;
    world.faults.watches(Requests::of::<ConfigMap>()).hold();
    let script = hook!(|widget, ctx| {
        widget.state_mut().note = Some(value_of(&ctx.create_if_absent(map("password", "ours")).await?));
    });
    let hook = script.hold(Hook::Reconcile, "a");
    let _running = owning_maps(&world, &script);
    hook.reached(1).await;
    let theirs = world.create(&map("password", "theirs")).await;
    hook.open();
    until_note(&world, "theirs").await;
    assert_eq!(world.get::<ConfigMap>("password").await, theirs);
}

scenario!(a_child_of_the_same_kind_is_reconciled_and_its_readiness_mirrored);
async fn a_child_of_the_same_kind_is_reconciled_and_its_readiness_mirrored(world: World) {
    existing(&world, &["a"]).await;
    let script = Widget::script().on(Hook::Reconcile, |widget, ctx, _| {
        Box::pin(async move {
            build(widget)?;
            if widget.name_any() == "a" {
                let child = ctx.apply(named::<Widget>("part")).await?;
                widget.conditions_mut().mirror(WidgetCondition::Built, &child, "Ready");
            } else if widget.labels().is_empty() {
                widget.conditions_mut().mark_false(WidgetCondition::Painted, "NoPaint", "the tin is empty");
            }
            Ok(Outcome::Done)
        })
    });
    let _running = run(controller::<Widget>(&world, script).owns(Watch::<Widget>::new()));
    let owner =
        world.until("a", "unpainted", |a: &Widget| condition(a, "Ready")["reason"] == "NoPaint").await;
    assert_eq!(condition(&owner, "Built")["message"], "Widget \"part\": the tin is empty");
    world.patch::<Widget>("part", json!({"metadata": {"labels": {"paint": "red"}}})).await;
    ready(&world, "a").await;
}

//! Deleting and pruning children.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt, api::PropagationPolicy};
use reconciler_core::{Failure, testing::Requests};
use reconciler_tests::{
    Running, World, scenario,
    scripted::{Script, Widget},
};
use serde_json::json;

use super::{failure, hook, map, owning_maps, parent, until_note};
use crate::controller::{existing, passes, ready, resize, sent};

/// Has the hook delete a child that has a dependent of its own, which a finalizer holds.
async fn delete_with(world: &World, policy: PropagationPolicy) -> (Script<Widget>, Running) {
    existing(world, &["a"]).await;
    let script = hook!(|widget, ctx| match widget.spec.size {
        0 => drop(ctx.apply(map("child", "")).await?),
        _ => ctx.delete(&map("child", ""), policy).await?,
    });
    let running = owning_maps(world, &script);
    ready(world, "a").await;
    let mut dependent = map("dependent", "");
    dependent.owner_references_mut().extend(world.get::<ConfigMap>("child").await.controller_owner_ref(&()));
    dependent.owner_references_mut()[0].block_owner_deletion = Some(true);
    dependent.finalizers_mut().push("tests.example.com/hold".into());
    world.create(&dependent).await;
    // The garbage collector must know of the dependent by then. It learns of one kind in order.
    let mut garbage = map("garbage", "");
    garbage.owner_references_mut().extend(world.create(&map("bin", "")).await.owner_ref(&()));
    world.create(&garbage).await;
    world.delete::<ConfigMap>("bin").await;
    world.gone::<ConfigMap>("garbage").await;

    resize(world, "a", 1).await;
    ready(world, "a").await;
    (script, running)
}

fn is_deleting(map: &ConfigMap) -> bool {
    map.metadata.deletion_timestamp.is_some()
}

scenario!(gc: a_background_deletion_takes_the_child_first_and_starts_no_pass);
async fn a_background_deletion_takes_the_child_first_and_starts_no_pass(world: World) {
    let (script, _running) = delete_with(&world, PropagationPolicy::Background).await;
    assert_eq!(world.api::<ConfigMap>().get_opt("child").await.unwrap(), None);
    world.until("dependent", "deleting", is_deleting).await;
    assert_eq!(passes(&world, &script, "a").await, 2);
}

scenario!(gc: a_foreground_deletion_waits_for_dependents_and_is_sent_once);
async fn a_foreground_deletion_waits_for_dependents_and_is_sent_once(world: World) {
    let _running = delete_with(&world, PropagationPolicy::Foreground).await;
    world.until("dependent", "deleting", is_deleting).await;
    resize(&world, "a", 2).await;
    ready(&world, "a").await;
    assert!(is_deleting(&world.get("child").await));
    world.patch::<ConfigMap>("dependent", json!({"metadata": {"finalizers": null}})).await;
    world.gone::<ConfigMap>("child").await;
    assert_eq!(sent::<ConfigMap>(&world), ["patch child -> 201", "delete child -> 200"]);
}

scenario!(gc: an_orphaning_deletion_leaves_dependents);
async fn an_orphaning_deletion_leaves_dependents(world: World) {
    let _running = delete_with(&world, PropagationPolicy::Orphan).await;
    world.gone::<ConfigMap>("child").await;
    let dependent = world.get::<ConfigMap>("dependent").await;
    assert!(!is_deleting(&dependent) && dependent.owner_references().is_empty());
}

scenario!(a_stale_cache_never_gets_a_namesake_deleted);
async fn a_stale_cache_never_gets_a_namesake_deleted(world: World) {
    existing(&world, &["a"]).await;
    world.faults.watches(Requests::of::<ConfigMap>()).hold();
    let script = hook!(|widget, ctx| {
        if widget.spec.size == 0 {
            ctx.apply(map("child", "")).await?;
        }
        ctx.prune::<ConfigMap>().await?;
    });
    let _running = owning_maps(&world, &script);
    ready(&world, "a").await;
    world.delete::<ConfigMap>("child").await;
    let namesake = world.create(&map("child", "theirs")).await;
    resize(&world, "a", 1).await;
    ready(&world, "a").await;
    assert_eq!(world.get::<ConfigMap>("child").await, namesake);
    // What is not ours is simply not among what is pruned.
    assert_eq!(world.logs.complaints(), [""; 0]);
}

scenario!(pruning_takes_only_our_unwanted_children_and_only_when_called);
async fn pruning_takes_only_our_unwanted_children_and_only_when_called(world: World) {
    existing(&world, &["a", "b"]).await;
    world.create(&map("stray", "")).await;
    world.faults.watches(Requests::of::<ConfigMap>()).hold();
    let script = hook!(|widget, ctx| {
        if widget.spec.size < 0 {
            Err(Failure::from("too small").reason("TooSmall").permanent())?;
        }
        ctx.create_if_absent(map(&format!("{}-key", widget.name_any()), "")).await?;
        for n in widget.spec.size..3 {
            ctx.apply(map(&format!("{}-{n}", widget.name_any()), "")).await?;
        }
        ctx.prune::<ConfigMap>().await?;
        let names = Vec::from_iter(ctx.children::<ConfigMap>().await?.iter().map(ResourceExt::name_any));
        widget.state_mut().note = Some(names.join(" "));
    });
    let _running = owning_maps(&world, &script);
    until_note(&world, "a-0 a-1 a-2 a-key").await;
    ready(&world, "b").await;
    world.faults.clear_log();
    resize(&world, "a", -1).await;
    failure(&world, "TooSmall").await;
    assert_eq!(sent::<ConfigMap>(&world), [""; 0]);
    resize(&world, "a", 2).await;
    until_note(&world, "a-2 a-key").await;
    assert_eq!(sent::<ConfigMap>(&world), ["delete a-0 -> 200", "delete a-1 -> 200"]);
}

scenario!(gc: children_go_with_their_owner);
async fn children_go_with_their_owner(world: World) {
    existing(&world, &["a"]).await;
    let _running = owning_maps(&world, &parent());
    ready(&world, "a").await;
    world.delete::<Widget>("a").await;
    world.gone::<ConfigMap>("child").await;
}

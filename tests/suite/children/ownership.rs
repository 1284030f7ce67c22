//! Whose child an object is.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, CustomResource, Resource, ResourceExt,
    api::{DeleteParams, PropagationPolicy},
    core::Selector,
};
use reconciler_core::{Watch, prelude::*, testing::Requests};
use reconciler_tests::{
    World, eventually, scenario,
    scripted::{Hook, Script, Widget, controller, named, run},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{failure, hook, map, owning_maps, parent, set_value, until_note, until_value};
use crate::controller::{existing, ready, second_namespace, sent};

async fn child_of_another(world: &World) -> ConfigMap {
    let mut child = map("child", "theirs");
    child.owner_references_mut().extend(world.create(&map("rival", "")).await.controller_owner_ref(&()));
    world.create(&child).await
}

scenario!(the_child_of_another_owner_is_refused_until_it_is_gone);
async fn the_child_of_another_owner_is_refused_until_it_is_gone(world: World) {
    existing(&world, &["a"]).await;
    child_of_another(&world).await;
    let _running = owning_maps(&world, &parent());
    let message = failure(&world, "ChildNotOwned").await;
    assert!(message.contains("/child") && message.contains("ConfigMap \"rival\""), "{message}");
    assert_eq!(sent::<ConfigMap>(&world), [""; 0]);
    world.delete::<ConfigMap>("child").await;
    ready(&world, "a").await;
}

scenario!(the_child_of_another_owner_is_refused_under_a_stale_cache);
async fn the_child_of_another_owner_is_refused_under_a_stale_cache(world: World) {
    existing(&world, &["a"]).await;
    world.faults.watches(Requests::of::<ConfigMap>()).hold();
    let script = parent();
    let hook = script.hold(Hook::Reconcile, "a");
    let _running = owning_maps(&world, &script);
    hook.reached(1).await;
    let theirs = child_of_another(&world).await;
    hook.open();
    failure(&world, "ChildNotOwned").await;
    assert_eq!(world.get::<ConfigMap>("child").await, theirs);
    assert_eq!(sent::<ConfigMap>(&world), ["patch child -> 409", "get child -> 200"]);
}

scenario!(only_our_own_child_is_deleted);
async fn only_our_own_child_is_deleted(world: World) {
    existing(&world, &["a"]).await;
    child_of_another(&world).await;
    let script = hook!(|widget, ctx| {
        for name in ["child", "rival"] {
            let refusal = ctx.delete(&map(name, ""), PropagationPolicy::Background).await.unwrap_err();
            widget.state_mut().tags.push(refusal.to_string());
        }
    });
    let _running = owning_maps(&world, &script);
    assert!(ready(&world, "a").await.state().tags.iter().all(|refusal| refusal.contains("is not ours")));
    assert_eq!(sent::<ConfigMap>(&world), [""; 0]);
}

scenario!(an_object_without_a_controller_is_adopted_only_if_declared_so);
async fn an_object_without_a_controller_is_adopted_only_if_declared_so(world: World) {
    existing(&world, &["a"]).await;
    let stray = world.create(&map("child", "stray")).await;
    let running = owning_maps(&world, &parent());
    let refusal = world.event("a", "ChildNotOwned").await.note.unwrap();
    assert!(refusal.contains("Watch::adopt"), "{refusal}");
    running.stop().await;
    assert_eq!(world.get::<ConfigMap>("child").await, stray);

    let _running = run(controller::<Widget>(&world, parent()).owns(Watch::<ConfigMap>::new().adopt()));
    let child = until_value(&world, "child", "0").await;
    assert_eq!((child.uid(), child.owner_references()[0].name.as_str()), (stray.uid(), "a"));
}

scenario!(gc: a_child_that_is_orphaned_on_purpose_is_not_adopted_back);
async fn a_child_that_is_orphaned_on_purpose_is_not_adopted_back(world: World) {
    existing(&world, &["a"]).await;
    let script = parent();
    let _running = owning_maps(&world, &script);
    ready(&world, "a").await;
    script.settle(&world).await;
    // The child's watch tells of the orphaning before the owner's tells of the deletion.
    let held = world.faults.watches(Requests::of::<Widget>()).hold();
    world.api::<Widget>().delete("a", &DeleteParams::orphan()).await.unwrap();
    script.reached(Hook::Reconcile, "a", 2).await;
    held.remove();
    world.gone::<Widget>("a").await;
    assert_eq!(world.get::<ConfigMap>("child").await.owner_references(), []);
    assert_eq!(sent::<ConfigMap>(&world), ["patch child -> 201"]);
}

scenario!(a_child_that_could_not_be_owned_or_watched_is_refused);
async fn a_child_that_could_not_be_owned_or_watched_is_refused(world: World) {
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| {
        let mut elsewhere = map("child", "");
        elsewhere.metadata.namespace = Some("default".into());
        for child in [map("", ""), elsewhere, map("unlabelled", "")] {
            widget.state_mut().tags.push(ctx.apply(child).await.unwrap_err().to_string());
        }
    });
    let labelled = Watch::<ConfigMap>::new().labels(Selector::from_iter([("tier", "web")]));
    let _running = run(controller::<Widget>(&world, script).owns(labelled));
    let refusals = ready(&world, "a").await.state().tags;
    for (index, cause) in ["needs a name", "owner's namespace", "lacks the labels"].iter().enumerate() {
        assert!(refusals[index].contains(cause), "{refusals:?}");
    }
    assert_eq!(sent::<ConfigMap>(&world), [""; 0]);
}

// A garbage collector soon removes such an object; a seeded one stays.
scenario!(embedded: an_object_in_another_namespace_cannot_pose_as_a_child);
async fn an_object_in_another_namespace_cannot_pose_as_a_child(world: World) {
    existing(&world, &["a"]).await;
    let mut impostor = map("impostor", "");
    impostor.owner_references_mut().extend(world.get::<Widget>("a").await.controller_owner_ref(&()));
    world.cluster.as_ref().unwrap().seed(&impostor);
    let script = hook!(|widget, ctx| {
        ctx.apply(map("child", "")).await?;
        let names = Vec::from_iter(ctx.children::<ConfigMap>().await?.iter().map(ResourceExt::name_any));
        widget.state_mut().note = Some(names.join(" "));
    });
    let _running = run(controller::<Widget>(&world, script).owns(Watch::<ConfigMap>::new().all_namespaces()));
    until_note(&world, "child").await;
}

#[derive(CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "tests.example.com", version = "v1", kind = "Landlord")]
#[reconciler(no_finalizer, skip_status)]
struct LandlordSpec {}

scenario!(a_cluster_scoped_owner_has_one_key_for_children_in_two_namespaces);
async fn a_cluster_scoped_owner_has_one_key_for_children_in_two_namespaces(world: World) {
    world.install::<Landlord>().await;
    let (name, elsewhere) = (&world.namespace, second_namespace(&world).await);
    let namespaces = [name.clone(), elsewhere.namespace.clone()];
    let script = Script::<Landlord>::new().on(Hook::Reconcile, move |_, ctx, _| {
        Box::pin(async move {
            for namespace in namespaces {
                let mut child = map("flat", "tidy");
                child.metadata.namespace = Some(namespace);
                ctx.apply(child).await?;
            }
            Ok(Outcome::Done)
        })
    });
    let landlords = Api::<Landlord>::all(world.client.clone());
    landlords.create(&Default::default(), &named(name)).await.unwrap();
    let _running = run(Landlord::controller(world.operator.clone(), script.clone())
        .server_fields(format!("metadata.name={name}"))
        .workers(4)
        .owns(Watch::<ConfigMap>::new().fields("metadata.name=flat")));
    until_value(&elsewhere, "flat", "tidy").await;

    let hook = script.hold(Hook::Reconcile, name);
    set_value(&world, "flat", "untidy").await;
    hook.reached(1).await;
    let shown = world.faults.watches(Requests::of::<ConfigMap>()).rewrite(Some);
    elsewhere.patch::<ConfigMap>("flat", json!({"data": null})).await;
    eventually("the second change", async || shown.hits() > 0).await;
    assert_eq!(hook.arrivals(), 1);
    hook.open();
    until_value(&world, "flat", "tidy").await;
    until_value(&elsewhere, "flat", "tidy").await;
    elsewhere.delete::<ConfigMap>("flat").await;
    until_value(&elsewhere, "flat", "tidy").await;
}

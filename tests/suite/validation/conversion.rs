//! Two versions that differ in every way, and the check of their round trips.

use std::collections::BTreeMap;

use kube::{
    Api, CustomResource, ResourceExt,
    api::{Patch, PatchParams},
};
use reconciler_core::{Operator, Served, Versions, prelude::*, testing::RoundTrips};
use reconciler_tests::{World, eventually_ok, scenario};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::site::Site;

#[derive(CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "conversion.example.com",
    version = "v2",
    kind = "Shelf",
    plural = "shelves",
    namespaced,
    status = "Count"
)]
#[reconciler(no_finalizer)]
struct ShelfSpec {
    millimetres: i64,
    boards: Option<Vec<Board>>,
    colour: Option<String>,
    tags: Option<BTreeMap<String, Board>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Board {
    name: String,
    load: Option<f64>,
    glass: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
struct Count {
    boards: Option<usize>,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "conversion.example.com",
    version = "v1",
    kind = "Shelf",
    root = "OldShelf",
    plural = "shelves",
    namespaced,
    status = "Count"
)]
struct OldSpec {
    centimetres: i64,
    levels: Option<Vec<Level>>,
    legacy: Option<String>,
    tags: Option<BTreeMap<String, Level>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Level {
    name: String,
    weight: Option<f64>,
}

struct Counter;

impl ReconcileKind<Shelf> for Counter {
    async fn reconcile_kind(&self, shelf: &mut Shelf, _: &Context<Shelf>) -> Result<Outcome, Failure> {
        shelf.status = Some(Count { boards: Some(shelf.spec.boards.iter().flatten().count()) });
        Ok(Outcome::Done)
    }
}

const UNSHARED: [&str; 5] =
    ["spec.legacy", "spec.colour", "spec.boards[].glass", "spec.tags[].glass", "spec.millimetres"];

fn scaled(by: fn(i64) -> i64) -> impl Fn(&mut Value) {
    move |shelf| {
        if let Some(length) = shelf.pointer_mut("/spec/millimetres") {
            *length = length.as_i64().map(by).into();
        }
    }
}

fn moves() -> Served<OldShelf> {
    Served::new()
        .moved("spec.centimetres", "spec.millimetres")
        .moved("spec.levels", "spec.boards")
        .moved("spec.levels[].weight", "spec.boards[].load")
}

fn versions(old: Served<OldShelf>) -> Versions<Shelf> {
    Versions::new().served(old)
}

fn old() -> Served<OldShelf> {
    moves()
        .moved("spec.tags[].weight", "spec.tags[].load")
        .converted(scaled(|cm| cm * 10), scaled(|mm| mm / 10))
}

scenario!(each_version_keeps_what_the_other_cannot_hold);

async fn each_version_keeps_what_the_other_cannot_hold(world: World) {
    let site = Site::new(&world).await;
    let operator = Operator::new(world.operator.clone(), &world.namespace)
        .controller(Shelf::controller(world.operator.clone(), Counter).namespace(&world.namespace))
        .versions(versions(old()))
        .webhooks(site.webhooks());
    let (running, _) = site.run(operator.install_crds()).await;
    let (new, old): (Api<Shelf>, Api<OldShelf>) = (world.api(), world.api());
    let apply = |version: &str, spec: Value| {
        Patch::Apply(
            json!({"apiVersion": format!("conversion.example.com/{version}"), "kind": "Shelf", "metadata": {"name": "a"}, "spec": spec}),
        )
    };
    let spec_of = async |name| {
        let mut spec = json!(new.get(name).await.unwrap().spec);
        spec.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        spec
    };
    let gitops = PatchParams::apply("gitops");

    let written =
        apply("v1", json!({"centimetres": 8, "legacy": "x", "levels": [{"name": "top", "weight": 0.1}]}));
    eventually_ok("conversion", async || old.patch("a", &gitops, &written).await).await;
    assert_eq!(
        spec_of("a").await,
        json!({"millimetres": 80, "boards": [{"name": "top", "load": 0.1, "glass": null}]})
    );
    world.until::<Shelf>("a", "counted", |shelf| shelf.status.is_some()).await;
    // A manager of the other version owns the field under its other name.
    let clash = new.patch("a", &PatchParams::apply("other"), &apply("v2", json!({"millimetres": 1}))).await;
    assert!(matches!(clash, Err(kube::Error::Api(status)) if status.code == 409));
    new.patch("a", &PatchParams::apply("other"), &apply("v2", json!({"colour": "red"}))).await.unwrap();
    assert_eq!(old.get("a").await.unwrap().spec.legacy.unwrap(), "x");
    old.patch("a", &gitops, &apply("v1", json!({"centimetres": 9}))).await.unwrap();
    assert_eq!(spec_of("a").await, json!({"millimetres": 90, "colour": "red"}));
    assert!(new.get("a").await.unwrap().annotations().is_empty());

    let boards =
        json!([{"name": "top", "load": null, "glass": true}, {"name": "low", "load": null, "glass": false}]);
    let exact = json!({"metadata": {"name": "b"}, "spec": {"millimetres": 85, "boards": boards}});
    world.create::<Shelf>(&serde_json::from_value(exact).unwrap()).await;
    world.until::<Shelf>("b", "counted", |shelf| shelf.status.is_some()).await;
    let mut seen = old.get("b").await.unwrap();
    assert_eq!(seen.spec.centimetres, 8);
    seen.spec.levels.as_mut().unwrap().remove(0);
    old.replace("b", &Default::default(), &seen).await.unwrap();
    assert_eq!(spec_of("b").await, json!({"millimetres": 85, "boards": [boards[1]]}));
    world.patch::<OldShelf>("b", json!({"spec": {"centimetres": 7}})).await;
    assert_eq!(spec_of("b").await["millimetres"], 70);

    // The annotation is no way to write what both versions show of the status, nor to break a read.
    world.until::<Shelf>("b", "recounted", |shelf| json!(shelf.status)["boards"] == 1).await;
    let forged = json!({"fields": {"status": {"fields": {"boards": {"value": {"was": 99, "seen": 1}}}}}});
    for annotation in [forged.to_string(), "{".into()] {
        world
            .patch::<Shelf>(
                "b",
                json!({"metadata": {"annotations": {"genreconciler/only-in-v1": annotation}}}),
            )
            .await;
        assert_eq!(json!(old.get("b").await.unwrap().status)["boards"], 1);
    }
    running.stop().await;
}

#[test]
fn round_trips_pass_when_nothing_is_lost() {
    for seed in 0..3 {
        RoundTrips::new(&versions(old())).unshared(UNSHARED).seed(seed).run().unwrap();
    }
    let volumes = Versions::<reconciler_examples::volume::Volume>::new()
        .served(reconciler_examples::volume::releases::alpha());
    RoundTrips::new(&volumes).unshared(["spec.key"]).run().unwrap();
}

#[test]
fn round_trips_name_what_is_lost() {
    let loss = |old| RoundTrips::new(&versions(old)).unshared(UNSHARED).run().unwrap_err();
    assert_eq!(loss(moves()).path(), "spec.tags[].weight");
    let indexing = |shelf: &mut Value| shelf["spec"]["millimetres"] = shelf["spec"]["millimetres"].take();
    assert_eq!(loss(old().converted(indexing, indexing)).path(), "spec");
    let insisting = |shelf: &mut Value| assert!(shelf["spec"].is_object(), "no spec");
    assert!(loss(old().converted(insisting, |_| {})).to_string().contains("panicked: no spec"));
    let as_text = |shelf: &mut Value| {
        shelf.pointer_mut("/spec/millimetres").into_iter().for_each(|it| *it = it.to_string().into());
    };
    let as_number = |shelf: &mut Value| {
        let length = shelf.pointer_mut("/spec/millimetres").filter(|it| it.is_string());
        length.into_iter().for_each(|it| *it = it.as_str().unwrap().parse().unwrap());
    };
    assert_eq!(loss(old().converted(as_text, as_number)).path(), "spec.millimetres");
    let rounded = RoundTrips::new(&versions(old())).unshared(UNSHARED.into_iter().take(4)).run();
    assert_eq!(rounded.unwrap_err().path(), "spec.millimetres");
}

#[test]
fn a_rule_that_cannot_work_is_named() {
    for (here, stored, words) in [
        ("spec.legasy", "spec.colour", "`spec.legasy`, which v1 lacks"),
        ("spec.legacy", "spec.boards", "`spec.boards` is moved twice"),
        ("spec.legacy", "spec.tags", "from string to object"),
        ("spec.legacy", "spec.boards[].name", "into or out of a list"),
        ("metadata.name", "spec.colour", "cannot be moved"),
        ("", "spec.colour", "is no field"),
    ] {
        let problem = RoundTrips::new(&versions(moves().moved(here, stored))).run().unwrap_err().to_string();
        assert!(problem.contains(words), "{problem}");
    }
}

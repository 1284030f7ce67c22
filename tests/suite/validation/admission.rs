//! Validation, defaults and the finalizer, as the API server asks for them.

use std::fmt::Debug;

use kube::{
    ResourceExt,
    api::Patch,
    core::{Selector, Status},
};
use reconciler_core::{
    prelude::*,
    testing::{Requests, Verb},
};
use reconciler_tests::{World, scenario};
use serde_json::{Value, json};

use super::{
    disk::{Disk, DiskSpec, Disks, disk, is_ready},
    site::Site,
};

scenario!(
    a_bad_object_is_refused_with_all_its_causes_and_a_good_one_gets_its_defaults,
    what_an_older_release_accepted_can_be_edited_elsewhere_and_deleted,
    with_the_webhook_down_finalizers_and_status_are_still_written,
    a_rule_that_panics_refuses_that_write_alone,
    the_finalizer_comes_with_the_create_or_else_with_the_first_pass,
);

#[track_caller]
fn refusal<T: Debug>(result: kube::Result<T>) -> Box<Status> {
    match result {
        Err(kube::Error::Api(status)) => status,
        other => panic!("it was not refused: {other:?}"),
    }
}

#[track_caller]
fn causes<T: Debug>(result: kube::Result<T>) -> Vec<String> {
    let status = refusal(result);
    assert_eq!(status.code, 422, "{status:?}");
    status
        .details
        .unwrap()
        .causes
        .iter()
        .map(|it| format!("{} {}: {}", it.reason, it.field, it.message))
        .collect()
}

async fn edit(world: &World, name: &str, spec: Value) -> kube::Result<Disk> {
    world.api().patch(name, &Default::default(), &Patch::Merge(json!({"spec": spec}))).await
}

async fn a_bad_object_is_refused_with_all_its_causes_and_a_good_one_gets_its_defaults(world: World) {
    let site = Site::new(&world).await;
    let (running, _) = site.admit(site.operator(Disks::default().controller(&world))).await;
    let spec =
        DiskSpec { class: Some("gold".into()), mounts: vec!["/a".into(), "b".into()], ..DiskSpec::default() };
    assert_eq!(
        causes(world.api().create(&Default::default(), &Disk::new("a", spec)).await),
        [
            "FieldValueInvalid spec.size: Invalid value: 0: must be at least 1",
            r#"FieldValueNotSupported spec.class: Unsupported value: "gold": supported values: "fast", "standard""#,
            r#"FieldValueInvalid spec.mounts[1]: Invalid value: "b": must be absolute"#,
        ]
    );
    assert_eq!(world.create(&disk("a", 1)).await.spec.class.unwrap(), "standard");
    world.until("a", "ready", is_ready).await;
    let immutable = r#"FieldValueInvalid spec.class: Invalid value: "fast": field is immutable"#;
    assert_eq!(causes(edit(&world, "a", json!({"class": "fast"})).await), [immutable]);
    assert_eq!(
        edit(&world, "a", json!({"class": null, "size": 2})).await.unwrap().spec.class.unwrap(),
        "standard"
    );
    running.stop().await;
}

async fn what_an_older_release_accepted_can_be_edited_elsewhere_and_deleted(world: World) {
    world.install::<Disk>().await;
    let mut old = Disk::new("a", DiskSpec { mounts: vec!["/a".into(), "b".into()], ..DiskSpec::default() });
    old.finalizers_mut().push("disks.validation.example.com/finalizer".into());
    world.create(&old).await;
    let (site, disks) = (Site::new(&world).await, Disks::default());
    let (running, _) = site.admit(site.operator(disks.controller(&world))).await;

    // Its class was never stored, and is not taken to have changed.
    edit(&world, "a", json!({"note": "edited"})).await.unwrap();
    edit(&world, "a", json!({"mounts": ["b"]})).await.unwrap();
    assert_eq!(
        causes(edit(&world, "a", json!({"size": -1, "mounts": ["b", "b"]})).await),
        [
            "FieldValueInvalid spec.size: Invalid value: -1: must be at least 1",
            r#"FieldValueInvalid spec.mounts[1]: Invalid value: "b": must be absolute"#,
        ]
    );
    world.delete::<Disk>("a").await;
    world.gone::<Disk>("a").await;
    assert_eq!(disks.lines(), ["finalize a standard"]);
    running.stop().await;
}

async fn with_the_webhook_down_finalizers_and_status_are_still_written(world: World) {
    let site = Site::new(&world).await;
    let controller =
        Disks::default().controller(&world).pause_when(|disk| disk.labels().contains_key("paused"));
    let (running, _) = site.admit(site.operator(controller)).await;
    let mut paused = disk("a", 1);
    paused.labels_mut().insert("paused".into(), String::new());
    world.create(&paused).await;
    site.cut_off();

    for refused in [
        edit(&world, "a", json!({"size": 2})).await,
        world.api().create(&Default::default(), &disk("b", 1)).await,
    ] {
        let status = refusal(refused);
        assert!(status.code == 500 && status.message.contains("failed calling webhook"), "{status:?}");
    }
    world.patch::<Disk>("a", json!({"metadata": {"labels": null}})).await;
    assert_eq!(world.until("a", "ready", is_ready).await.finalizers().len(), 1);
    world.delete::<Disk>("a").await;
    world.gone::<Disk>("a").await;
    running.stop().await;
}

async fn a_rule_that_panics_refuses_that_write_alone(world: World) {
    let site = Site::new(&world).await;
    let (running, _) = site.admit(site.operator(Disks::default().controller(&world))).await;
    world.create(&disk("a", 1)).await;
    for (note, words) in [("panic in validate", "the rule broke"), ("panic in defaults", "the default broke")]
    {
        let status = refusal(edit(&world, "a", json!({"note": note})).await);
        assert!(status.code == 500 && status.message.contains(words), "{status:?}");
    }
    edit(&world, "a", json!({"size": 2})).await.unwrap();
    running.stop().await;
}

/// It has no rules, whose webhooks would refuse every create while they are down.
#[derive(GenReconciler)]
#[reconciler(resource = Disk, finalizer = "example.com/plain", skip_status)]
struct Plain;

async fn the_finalizer_comes_with_the_create_or_else_with_the_first_pass(world: World) {
    world.install::<Disk>().await;
    let (site, disks) = (Site::new(&world).await, Disks::default());
    let controller = Plain::controller(world.operator.clone(), disks.clone())
        .namespace(&world.namespace)
        .labels(Selector::from_iter([("ours", "yes")]))
        .filter(|disk| disk.spec.size < 100)
        .finalizer_at_admission();
    let (running, _) = site.run(site.operator(controller).install_crds()).await;
    let create = async |name: &str, size, ours: &str, dry_run| {
        let mut disk = disk(name, size);
        disk.labels_mut().insert("ours".into(), ours.into());
        let params = kube::api::PostParams { dry_run, field_manager: None };
        world.api::<Disk>().create(&params, &disk).await.unwrap().finalizers().to_vec()
    };
    reconciler_tests::eventually("the webhook", async || !create("probe", 1, "yes", true).await.is_empty())
        .await;

    assert_eq!(create("a", 1, "yes", false).await, ["example.com/plain"]);
    assert!(
        create("other", 1, "no", false).await.is_empty()
            && create("large", 100, "yes", false).await.is_empty()
    );
    reconciler_tests::eventually("the pass", async || !disks.lines().is_empty()).await;
    let patches =
        || world.faults.log(&Requests::of::<Disk>()).iter().filter(|it| it.verb == Verb::Patch).count();
    assert_eq!(patches(), 0);

    site.cut_off();
    assert!(create("b", 1, "yes", false).await.is_empty());
    world.until::<Disk>("b", "claimed", |disk| disk.finalizers() == ["example.com/plain"]).await;
    assert_eq!(patches(), 1);
    running.stop().await;
}

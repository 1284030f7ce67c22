//! Upgrades and rollbacks, with no invariant that would give a hint.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResource, CustomResourceExt};
use reconciler_core::{
    Election, Object, Operator, Served, Versions,
    prelude::*,
    testing::{Explorer, Fault, Process},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};

use super::{SECOND, calls};

/// Stores this value as `status.<field>`, if the kind has such a field.
struct Notes;

impl<K: Object> ReconcileKind<K> for Notes {
    async fn reconcile_kind(&self, object: &mut K, _: &Context<K>) -> Result<Outcome, Failure> {
        let mut noted = json!(object);
        noted["status"] = json!({"id": "disk-1", "diskId": "disk-1", "zone": "a"});
        *object = from_value(noted)?;
        Ok(Outcome::Done)
    }
}

impl<K: Object> FinalizeKind<K> for Notes {
    async fn finalize_kind(&self, _: &mut K, _: &Context<K>) -> Result<Outcome, Failure> {
        Ok(Outcome::Done)
    }
}

#[expect(clippy::needless_pass_by_value, reason = "the explorer calls it")]
fn release<G: GenReconciler>(process: Process, (): &()) -> Operator
where
    Notes: Hooks<G>,
{
    G::controller(process.client(), Notes).events(false).into()
}

macro_rules! finalizers {
    ($($name:ident: $($keys:meta),+;)+) => {$(
        #[derive(GenReconciler)]
        #[reconciler(resource = ConfigMap, skip_status, $($keys),+)]
        struct $name;
    )+};
}

finalizers! {
    Old: finalizer = "example.com/old";
    Prepared: finalizer = "example.com/old", former_finalizers("example.com/new");
    Forgetful: finalizer = "example.com/new";
    Renamed: finalizer = "example.com/new", former_finalizers("example.com/old");
}

type Release = fn(Process, &()) -> Operator;

fn settings() -> ConfigMap {
    from_value(json!({"metadata": {"name": "settings"}})).unwrap()
}

fn rollout(first: Release, next: Release) -> Explorer<()> {
    Explorer::new(|| (), first).upgrade(next).quiet(4 * SECOND)
}

#[test]
fn a_finalizer_that_is_renamed_without_its_former_name() {
    let forgetful = || rollout(release::<Old>, release::<Forgetful>).create(&settings());
    assert!(forgetful().singles().unwrap_err().problem.contains("does not complete"));
    let finding = forgetful().only([Fault::Upgrade]).singles().unwrap_err();
    println!("{finding}");
    assert!(finding.problem.ends_with(r#"does not complete: it keeps "example.com/old""#));
}

#[test]
fn a_renamed_finalizer_is_rolled_back_only_to_a_release_that_knows_it() {
    let sudden = || rollout(release::<Old>, release::<Renamed>).create(&settings());
    sudden().only([Fault::Upgrade]).singles().unwrap();
    let finding = sudden().singles().unwrap_err();
    assert!(finding.schedule.starts_with("rollback@") && finding.problem.ends_with(r#""example.com/new""#));

    let prepared = rollout(release::<Prepared>, release::<Renamed>).create(&settings());
    let explored = prepared.only([Fault::Upgrade, Fault::Rollback]).pairs().unwrap();
    assert!(explored.pairs > explored.singles, "{explored}");
}

#[test]
fn a_rollback_comes_at_rest_or_at_a_call_of_the_next_release() {
    let explorer = rollout(release::<Prepared>, release::<Renamed>).create(&settings());
    let rolled_back_at = |schedule| {
        let timeline = explorer.replay(schedule).unwrap();
        assert_eq!(timeline.matches("is upgraded").count(), 1, "{timeline}");
        timeline.lines().find(|line| line.contains("is rolled back")).unwrap()[..9].trim().to_owned()
    };
    assert_eq!([rolled_back_at("rollback@3"), rolled_back_at("upgrade@3 rollback@4")], ["6.000s", "2.000s"]);
}

#[test]
fn replicas_are_replaced_one_at_a_time() {
    let elected =
        |release: Release| move |process, (): &()| release(process, &()).leader_election(Election::new());
    let explorer = Explorer::new(|| (), elected(release::<Prepared>)).upgrade(elected(release::<Renamed>));
    let explorer = explorer.replicas(2).quiet(4 * SECOND).create(&settings());
    let first_write = calls(&explorer.replay("").unwrap(), "patch configmaps")[0];
    let timeline = explorer.replay(&format!("rollback@{first_write}")).unwrap();
    let story = timeline.lines().filter(|line| line.contains(" release") || line.contains("finalizers="));
    assert_eq!(
        Vec::from_iter(story.map(|line| line[17..].replace("patch configmaps default/settings ", ""))),
        [
            r#"replica1 finalizers=["example.com/old"] -> not carried out"#,
            "replica1 is upgraded to the next release",
            r#"replica2 finalizers=["example.com/old"] -> 200"#,
            "replica2 is upgraded to the next release",
            r#"replica1 finalizers=["example.com/old","example.com/new"] -> 200"#,
            "replica1 is rolled back to the first release",
            "replica2 is rolled back to the first release",
            "replica1 finalizers=[] -> 200",
        ],
        "{timeline}"
    );
}

macro_rules! disks {
    ($($release:ident $version:tt $(#[$attribute:meta])? { $($field:ident),+ })+) => {$(
        mod $release {
            use super::*;

            #[derive(CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize, JsonSchema)]
            #[kube(group = "explorer.example.com", version = $version, kind = "Disk", namespaced, status = "DiskStatus")]
            $(#[$attribute])?
            pub struct DiskSpec {}

            #[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
            #[serde(rename_all = "camelCase")]
            pub struct DiskStatus { $(pub $field: Option<String>),+ }
        }
    )+};
}

disks! {
    first "v1" { id }
    extended "v1" { id, zone }
    moved "v2" { disk_id }
    renamed "v1" { disk_id }
    discarding "v1" #[kube(annotation("genreconciler/discard-fields", "status.id"))] { disk_id }
}

fn disk_rollout(next: Release) -> Explorer<()> {
    let disk = first::Disk::new("data", first::DiskSpec {});
    rollout(release::<first::Disk>, next).crd(first::Disk::crd()).create(&disk)
}

#[test]
fn a_status_field_that_is_renamed() {
    let finding = disk_rollout(release::<renamed::Disk>).singles().unwrap_err();
    println!("{finding}");
    assert!(finding.schedule.starts_with("upgrade@"));
    assert!(finding.problem.starts_with("the upgrade loses status.id of the Disk data"));

    let installing = disk_rollout(|process, ()| release::<renamed::Disk>(process, &()).install_crds());
    let problem = installing.only([Fault::Upgrade]).singles().unwrap_err().problem;
    assert!(problem.contains("was not installed") && problem.contains("status.id"), "{problem}");
}

#[test]
fn a_status_field_moves_only_to_a_version_that_is_converted() {
    let problem = disk_rollout(release::<moved::Disk>).only([Fault::Upgrade]).singles().unwrap_err().problem;
    assert!(problem.contains("storedVersions") || problem.contains("status.id"), "{problem}");

    let converting = || {
        disk_rollout(|process, ()| {
            let old = Served::<first::Disk>::new().moved("status.id", "status.diskId");
            release::<moved::Disk>(process, &()).versions(Versions::<moved::Disk>::new().served(old))
        })
        .at_rest("the id is there in either version", |now| {
            now.all::<first::Disk>().into_iter().all(|disk| disk.status.is_some_and(|it| it.id.is_some()))
        })
    };
    converting().only([Fault::Upgrade]).singles().unwrap();
    // The first release cannot read what the next one has stored.
    converting().only([Fault::Rollback]).singles().unwrap_err();
}

#[test]
fn a_status_field_may_be_added_or_given_up_in_so_many_words() {
    let faults = [Fault::Upgrade, Fault::Rollback];
    let extended = disk_rollout(release::<extended::Disk>).only(faults);
    extended.singles().unwrap();
    let timeline = extended.replay("upgrade@3").unwrap();
    assert!(timeline.contains(r#"zone="a" -> 200"#), "{timeline}");
    disk_rollout(release::<discarding::Disk>).only(faults).singles().unwrap();
}

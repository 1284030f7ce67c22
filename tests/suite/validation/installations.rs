//! Several installations share a kind, and each has a webhook.

use kube::{
    CustomResource, ResourceExt,
    api::{Patch, PostParams},
    core::Selector,
};
use reconciler_core::{FieldErrors, Validate, prelude::*};
use reconciler_tests::{World, eventually, scenario};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::site::Site;

const CLASS: &str = "example.com/class";

#[derive(CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "validation.example.com", version = "v1", kind = "Tape", namespaced)]
#[reconciler(no_finalizer, skip_status, validate, class = "example.com/class")]
pub struct TapeSpec {
    length: i64,
}

impl Validate for Tape {
    fn validate(&self, _: Option<&Self>, errors: &mut FieldErrors) {
        if self.spec.length < 1 {
            errors.invalid("spec.length", "must be at least 1");
        }
    }
}

struct Tapes;

impl ReconcileKind<Tape> for Tapes {
    async fn reconcile_kind(&self, _: &mut Tape, _: &Context<Tape>) -> Result<Outcome, Failure> {
        Ok(Outcome::Done)
    }
}

scenario!(the_objects_of_another_installation_do_not_depend_on_our_webhook);

fn code_of(result: kube::Result<Tape>) -> u16 {
    match result {
        Err(kube::Error::Api(status)) => status.code,
        other => other.map(|_| 200).unwrap(),
    }
}

async fn the_objects_of_another_installation_do_not_depend_on_our_webhook(world: World) {
    world.install::<Tape>().await;
    let (site, tapes, blue) = (Site::new(&world).await, world.api::<Tape>(), "bl\"ü\\e");
    let controller = Tape::controller(world.operator.clone(), Tapes)
        .namespace(&world.namespace)
        .class(blue)
        .labels(Selector::from_iter([("shard", "1")]));
    let (running, _) = site.run(site.operator(controller).install_crds()).await;
    let create = async |name: &str, class: Option<&str>, shard: &str| {
        let mut tape = Tape::new(name, TapeSpec { length: 0 });
        tape.annotations_mut().extend(class.map(|class| (CLASS.into(), class.into())));
        tape.labels_mut().insert("shard".into(), shard.into());
        code_of(tapes.create(&PostParams { dry_run: name == "probe", field_manager: None }, &tape).await)
    };
    eventually("the webhook", async || create("probe", Some(blue), "1").await == 422).await;

    site.cut_off();
    for (name, class, shard) in [("a", Some("green"), "1"), ("b", None, "1"), ("c", Some(blue), "2")] {
        assert_eq!(create(name, class, shard).await, 200, "{name}");
    }
    // An edit cannot slip past by leaving the class at the same time.
    world.patch::<Tape>("a", json!({"metadata": {"annotations": {CLASS: blue}}})).await;
    let leaving = Patch::Merge(json!({"metadata": {"annotations": null}, "spec": {"length": 2}}));
    assert_eq!(code_of(tapes.patch("a", &Default::default(), &leaving).await), 500);
    running.stop().await;
}

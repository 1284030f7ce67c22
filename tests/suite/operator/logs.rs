//! What is logged, and what never is.

use std::{
    io::{self, Write},
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::Secret;
use kube::{Resource, ResourceExt};
use reconciler_core::{Watch, prelude::*, testing::Requests};
use reconciler_tests::{Running, World, eventually, scenario};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::widget::{Ending, Widget, widget, widgets};

scenario!(each_pass_has_a_span_with_kind_key_generation_and_outcome, no_data_of_a_secret_is_logged);

async fn each_pass_has_a_span_with_kind_key_generation_and_outcome(world: World) {
    world.install::<Widget>().await;
    world.create(&widget("x", Ending::Done)).await;
    world.patch::<Widget>("x", json!({"spec": {"ending": "FailForGood"}})).await;
    let _running = Running::start(|stop| widgets(&world.operator, &world.namespace).run_until(stop));

    let span = format!(r#"pass{{kind="Widget" key={}/x generation=2"#, world.namespace);
    let ended = format!(r#"{span} outcome="stalled"}}"#);
    eventually("the end of the pass", async || !world.logs.containing(&ended).is_empty()).await;
    assert!(world.logs.containing("in the hook")[0].contains(&span));
}

const PASSWORD: &str = "correct-horse-battery";
const IN_BASE64: &str = "Y29ycmVjdC1ob3JzZS1iYXR0ZXJ5";

#[derive(GenReconciler)]
#[reconciler(resource = Secret, finalizer = "example.com/copies", skip_status)]
struct Copied;

/// A view of a Secret that its data does not fit. serde's errors quote the value.
#[derive(Clone, Debug, Deserialize, Resource, Serialize)]
#[resource(inherit = Secret)]
struct Misfit {
    metadata: kube::core::ObjectMeta,
    data: std::collections::BTreeMap<String, u32>,
}

#[derive(GenReconciler)]
#[reconciler(resource = Misfit, no_finalizer, skip_status)]
struct Misread;

struct Copier;

impl ReconcileKind<Secret> for Copier {
    async fn reconcile_kind(&self, secret: &mut Secret, ctx: &Context<Secret>) -> Result<Outcome, Failure> {
        if secret.name_any() == "original" {
            let copy = json!({"metadata": {"name": "copy"}, "data": secret.data});
            ctx.apply(serde_json::from_value::<Secret>(copy)?).await?;
            ctx.get::<Misfit>("original").await?;
        }
        Ok(Outcome::Done)
    }
}

impl FinalizeKind<Secret> for Copier {
    async fn finalize_kind(&self, _: &mut Secret, _: &Context<Secret>) -> Result<Outcome, Failure> {
        Ok(Outcome::Done)
    }
}

impl ReconcileKind<Misfit> for Copier {
    async fn reconcile_kind(&self, _: &mut Misfit, _: &Context<Misfit>) -> Result<Outcome, Failure> {
        Ok(Outcome::Done)
    }
}

#[derive(Clone, Default)]
struct Everything(Arc<Mutex<String>>);

impl Write for Everything {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().push_str(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn no_data_of_a_secret_is_logged(world: World) {
    // Every level of every crate, where the harness hears only some.
    let log = Everything::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_ansi(false);
    let _listening =
        tracing::subscriber::set_default(subscriber.with_writer(move || writer.clone()).finish());

    let secret = json!({"metadata": {"name": "original"}, "data": {"password": IN_BASE64}});
    world.create::<Secret>(&serde_json::from_value(secret).unwrap()).await;
    let of_copy = || Requests::of::<Secret>().writes().named("copy");
    let rules = [world.faults.on(of_copy()).once().fail(500), world.faults.on(of_copy()).once().lose_reply()];
    let copier = Copied::controller(world.operator.clone(), Copier)
        .namespace(&world.namespace)
        .owns(Watch::<Secret>::new())
        .reads(Watch::<Misfit>::new());
    let misreader =
        Misread::controller(world.operator.clone(), Copier).namespace(&world.namespace).agent("misreader");
    let operator = reconciler_core::Operator::from(copier).controller(misreader);
    let running = Running::start(|stop| operator.run_until(stop));

    world.until("copy", "applied", |_: &Secret| true).await;
    world.event("original", "DecodeFailed").await;
    let has_failed = |line: &str| line.contains("pass{") && line.contains("will not be retried");
    let failures = || {
        log.0.lock().unwrap().lines().filter(|line| has_failed(line) && line.contains("/original")).count()
    };
    eventually("both controllers to fail on it", async || failures() >= 2).await;
    let events = format!("{:?}", world.events("original").await);
    world.delete::<Secret>("original").await;
    world.gone::<Secret>("original").await;
    running.stop().await;

    let log = log.0.lock().unwrap();
    assert!(rules.iter().all(|rule| rule.hits() == 1));
    assert!(log.contains("DecodeFailed"));
    let in_bytes = format!("{:?}", PASSWORD.as_bytes());
    for form in [PASSWORD, IN_BASE64, &in_bytes] {
        assert_eq!(log.lines().find(|line| line.contains(form)), None);
        assert!(!events.contains(form), "{events}");
    }
}

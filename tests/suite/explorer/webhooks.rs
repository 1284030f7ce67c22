//! An operator's webhooks run in the exploration, and can be down.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use kube::CustomResource;
use reconciler_core::{
    FieldErrors, Validate,
    prelude::*,
    testing::{Explorer, Fault},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SECOND;

#[derive(CustomResource, GenReconciler, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "explorer.example.com", version = "v1", kind = "Port", namespaced)]
#[reconciler(no_finalizer, validate)]
pub struct PortSpec {
    pub number: Option<i32>,
}

impl Validate for Port {
    fn validate(&self, _: Option<&Self>, errors: &mut FieldErrors) {
        if self.spec.number.is_some_and(|number| number < 1) {
            errors.invalid("spec.number", "must be at least 1");
        }
    }
}

/// Writes a number into the spec, and gives up after this many attempts.
struct Allocator(AtomicU32);

impl ReconcileKind<Port> for Allocator {
    async fn reconcile_kind(&self, port: &mut Port, ctx: &Context<Port>) -> Result<Outcome, Failure> {
        match ctx.patch(port, |port| _ = port.spec.number.get_or_insert(8080)).await {
            Err(failure) if self.0.fetch_sub(1, Relaxed) == 1 => Err(failure.permanent()),
            patched => patched.map(|()| Outcome::Done),
        }
    }
}

fn life(attempts: u32, number: Option<i32>) -> Explorer<()> {
    let start = move |client| Port::controller(client, Allocator(attempts.into())).events(false);
    Explorer::new(|| (), move |process, ()| start(process.client()))
        .quiet(4 * SECOND)
        .create(&Port::new("http", PortSpec { number }))
        .at_rest("each port has a number", |now| {
            now.all::<Port>()
                .iter()
                .all(|it| it.spec.number.is_some() || it.metadata.deletion_timestamp.is_some())
        })
}

#[test]
fn a_hook_that_gives_up_while_the_webhooks_are_down() {
    life(3, None).singles().unwrap();
    let finding = life(3, None).also([Fault::WebhooksDown]).singles().unwrap_err();
    assert_eq!(finding.problem, r#"at rest, "each port has a number" does not hold"#);
    assert!(
        finding.schedule.starts_with("webhooks-down@") && finding.timeline.contains("-> 500"),
        "{finding}"
    );
    life(u32::MAX, None).only([Fault::WebhooksDown, Fault::Conflict]).pairs().unwrap();
}

#[test]
fn the_steps_of_the_scenario_pass_admission() {
    let problem = life(3, Some(0)).singles().unwrap_err().problem;
    assert!(problem.contains("denied the request") && problem.contains("must be at least 1"), "{problem}");
}

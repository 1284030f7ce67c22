//! Deletions that are meant to wait.

use kube::{CustomResourceExt, ResourceExt};
use reconciler_core::{
    prelude::*,
    testing::{Explorer, Moment, Process},
};

use super::{
    SECOND,
    careless::Registry,
    flawed::{Net, NetSpec},
};

/// The registry refuses to drop "role" while it has "database".
struct Owners {
    process: Process,
    registry: Registry,
    tries_again: bool,
}

impl ReconcileKind<Net> for Owners {
    async fn reconcile_kind(&self, net: &mut Net, ctx: &Context<Net>) -> Result<Outcome, Failure> {
        ctx.add_finalizer(net).await?;
        self.registry.lock().unwrap().push((net.name_any(), 0));
        Ok(Outcome::Done)
    }
}

impl FinalizeKind<Net> for Owners {
    async fn finalize_kind(&self, net: &mut Net, _: &Context<Net>) -> Result<Outcome, Failure> {
        let name = net.name_any();
        let drop = async {
            let entries = &mut *self.registry.lock().unwrap();
            let is_free = name != "role" || entries.iter().all(|entry| entry.0 != "database");
            entries.retain(|entry| entry.0 != name || !is_free);
            is_free
        };
        match self.process.write(format!("drop {name}"), drop).await? {
            true => Ok(Outcome::Done),
            false if self.tries_again => Ok(Outcome::Requeue(3 * SECOND)),
            false => Err(Failure::from("it is in use").permanent()),
        }
    }
}

fn role() -> Net {
    Net::new("role", NetSpec::default())
}

/// The role is deleted first.
fn life(tries_again: bool) -> Explorer<Registry> {
    Explorer::new(Registry::default, move |process, registry| {
        let client = process.client();
        Net::controller(client, Owners { process, registry: registry.clone(), tries_again }).events(false)
    })
    .crd(Net::crd())
    .quiet(4 * SECOND)
    .create(&role())
    .create(&Net::new("database", NetSpec::default()))
}

fn has_database(now: &Moment<'_, Registry>) -> bool {
    now.world().lock().unwrap().iter().any(|entry| entry.0 == "database")
}

#[test]
fn a_deletion_that_waits_is_a_finding_unless_it_is_meant_to() {
    assert!(life(true).singles().unwrap_err().problem.contains("does not come to rest"));
    let meant = life(true).deletion_may_wait(&role(), has_database);
    assert!(meant.replay("").unwrap().contains("drop role -> false"));
    println!("{}", meant.singles().unwrap());
}

#[test]
fn a_deletion_that_goes_on_waiting_is_a_finding() {
    let finding = life(false).deletion_may_wait(&role(), has_database).singles().unwrap_err();
    assert!(finding.problem.contains("the deletion of Net default/role does not complete"));
    assert!(finding.timeline.contains("drop database -> true"), "{finding}");
}

#[test]
fn only_the_object_that_is_named_may_wait() {
    let other = Net::new("database", NetSpec::default());
    let finding = life(false).deletion_may_wait(&other, |_| true).singles().unwrap_err();
    assert!(finding.problem.contains("default/role") && !finding.timeline.contains("drop database"));
}

//! Replicas in the test's own process that stop, crash and lose their Leases.

use k8s_openapi::api::coordination::v1::Lease;
use reconciler_core::testing::{Faults, Requests};
use reconciler_tests::{Running, World, scenario};

use super::{estate::Estate, operator::operator};
use crate::operator::crew::Replica;

scenario!(
    one_lease_is_handed_over_and_back,
    buckets_are_handed_over_and_back,
    one_lease_is_taken_from_a_crashed_replica,
    buckets_are_taken_from_a_crashed_replica,
    one_lease_is_lost_and_regained,
    buckets_are_lost_and_regained,
);

async fn one_lease_is_handed_over_and_back(world: World) {
    hand_over_and_back(Estate::new(world, 1).await).await;
}

async fn buckets_are_handed_over_and_back(world: World) {
    hand_over_and_back(Estate::new(world, 4).await).await;
}

async fn one_lease_is_taken_from_a_crashed_replica(world: World) {
    crash(Estate::new(world, 1).await).await;
}

async fn buckets_are_taken_from_a_crashed_replica(world: World) {
    crash(Estate::new(world, 4).await).await;
}

async fn one_lease_is_lost_and_regained(world: World) {
    lose_and_regain(Estate::new(world, 1).await).await;
}

async fn buckets_are_lost_and_regained(world: World) {
    lose_and_regain(Estate::new(world, 4).await).await;
}

fn start(estate: &Estate, name: &str) -> Replica {
    let (Estate { world, buckets, .. }, faults) = (estate, Faults::new());
    let operator =
        operator(faults.wrap(world.operator.clone()), &world.namespace, estate.outside_of(name), *buckets);
    Replica { running: Running::start(|stop| operator.run_until(stop)), faults }
}

async fn join(estate: &Estate, holder: &str, name: &str) -> Replica {
    let replica = start(estate, name);
    replica.watches_leases().await;
    estate.shared_by(holder, name).await;
    replica
}

async fn hand_over_and_back(mut estate: Estate) {
    let mut holder = start(&estate, "a");
    for (name, successor) in [("a", "b"), ("b", "a")] {
        estate.grow_under(name).await;
        let mut next = None;
        let change = async |estate: &Estate| {
            next = Some(join(estate, name, successor).await);
            holder.running.stop().await;
        };
        estate.changes_hands(successor, change).await;
        holder = next.unwrap();
    }
    holder.running.stop().await;
    estate.close();
}

async fn crash(mut estate: Estate) {
    let a = start(&estate, "a");
    estate.grow_under("a").await;
    let b = join(&estate, "a", "b").await;
    estate.changes_hands("b", async |_| a.running.crash().await).await;
    b.running.stop().await;
    estate.close();
}

/// `a` can still reach all but its Leases, so only its own deadline stops it. It comes back with all that it knew.
async fn lose_and_regain(mut estate: Estate) {
    let a = start(&estate, "a");
    estate.grow_under("a").await;
    let b = join(&estate, "a", "b").await;
    let mut cut = None;
    estate
        .changes_hands("b", async |_| cut = Some(a.faults.on(Requests::of::<Lease>().writes()).hang()))
        .await;

    estate.grow_under("b").await;
    cut.unwrap().remove();
    estate.shared_by("b", "a").await;
    estate.changes_hands("a", async |_| b.running.stop().await).await;
    a.running.stop().await;
    estate.close();
}

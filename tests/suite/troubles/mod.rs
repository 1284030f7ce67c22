//! An operator's second day: busy objects, refusals, outages, restores and lost Leases. None of it may be silent,
//! and none may spread.

mod busy;
mod fairness;
mod leases;
mod protection;
mod refusals;
mod slips;
mod watches;

use std::sync::atomic::{AtomicUsize, Ordering};

use reconciler_core::{Controller, Election, Object, Operator};

use crate::pass::fixtures::*;

/// Has someone annotate the object just before each write to it, so that no `resourceVersion` ever holds.
fn outrun<K: reconciler_tests::Namespaced + Send + 'static>(world: &World) -> Rule {
    let (world, count) = (world.clone(), std::sync::Arc::new(AtomicUsize::new(0)));
    world.faults.clone().on(Requests::of::<K>().named(A).writes()).before(|_| async move {
        // A slow link. It also lets a paused clock move on.
        tokio::time::sleep(Duration::from_millis(1)).await;
        let seen = count.fetch_add(1, Ordering::Relaxed).to_string();
        world.patch::<K>(A, json!({"metadata": {"annotations": {"seen": seen}}})).await;
    })
}

fn elected<K: Object>(world: &World, controller: Controller<K>) -> Operator {
    let election = Election::new().namespace(&world.namespace);
    Operator::new(world.operator.clone(), "troubled").controller(controller).leader_election(election)
}

fn run_operator(operator: Operator) -> Running {
    Running::start(|stop| operator.run_until(stop))
}

/// Waits for a warning or an error with `text` in it.
async fn complaint(world: &World, text: &str) -> String {
    reconciler_tests::eventually_ok(&format!("a complaint with {text:?}"), async || {
        world.logs.complaints().into_iter().find(|line| line.contains(text)).ok_or("there is none")
    })
    .await
}

//! SIGKILL at each step of a life.
//!
//! The operator stops before and after each of its writes to the API server. At most one statement that changes
//! something lies between two stops, so these are all the states that a kill can leave.

use std::{os::unix::process::ExitStatusExt, process::Stdio, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use reconciler_examples_postgres::{database::Database, role::Role};
use reconciler_tests::{PATIENCE, World, scenario, shared_kubeconfig, within};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use super::{
    server::Postgres,
    site::{DB, GRACE, ROLE, SERVER, Site},
};
use crate::external::crd::columns_show;

const SIGKILL: i32 = 9;
const LIVES_AT_ONCE: usize = 4;

/// Runs the operator, and kills it at the first stop that `is_last`.
async fn run_until_killed(world: &World, grace: Duration, mut is_last: impl FnMut(&str) -> bool) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stepping-postgres-operator"));
    command.arg(shared_kubeconfig()).arg(&world.namespace).arg(grace.as_secs().to_string());
    let mut operator =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (mut input, output) = (operator.stdin.take().unwrap(), operator.stdout.take().unwrap());
    let mut stops = BufReader::new(output).lines();
    while !is_last(&stops.next_line().await.unwrap().expect("the operator has ended")) {
        input.write_all(b"\n").await.unwrap();
    }
    operator.start_kill().unwrap();
    assert_eq!(operator.wait().await.unwrap().signal(), Some(SIGKILL));
}

/// Makes, fills and deletes a role and its database, with a kill at this stop. Tells whether there were so many.
async fn live(server: &Postgres, fatal: usize) -> bool {
    let world = World::real(&shared_kubeconfig()).await;
    let site = Site::new(&world, server).await;
    let (mut stops, mut was_killed) = (0.., false);
    let operator = async {
        run_until_killed(&world, GRACE, |stop| {
            was_killed = stops.next() == Some(fatal);
            if was_killed {
                println!("{} is killed at stop {fatal}, {stop}", world.namespace);
            }
            was_killed
        })
        .await;
        run_until_killed(&world, GRACE, |_| false).await;
    };
    let user = async {
        let shop = site.open_shop().await;
        let is_settled = |db: &Database| db.status.as_ref().is_some_and(|it| !it.external.is_pending());
        world.until(DB, "settled", is_settled).await;
        site.assert_full(&shop).await;
        site.remove_database(DB).await;
        assert!(!site.has(&shop).await, "the database has leaked");
        world.delete::<Role>(ROLE).await;
        world.gone::<Role>(ROLE).await;
        assert!(!site.has(&site.name(ROLE)).await, "the role has leaked");
        world.until(SERVER, "released", |secret: &Secret| secret.finalizers().is_empty()).await;
    };
    tokio::select! {
        () = operator => unreachable!(),
        () = user => was_killed,
    }
}

scenario!(real: sigkill_at_each_step_loses_and_leaks_nothing);
async fn sigkill_at_each_step_loses_and_leaks_nothing(_: World) {
    let server = Postgres::shared().await;
    let lives = stream::iter(0..).map(|fatal| live(&server, fatal)).buffered(LIVES_AT_ONCE);
    let kills = lives.take_while(|was_killed| std::future::ready(*was_killed)).count().await;
    // For each kind at least a claim, a finalizer, a mark, an id, a last status and a release.
    assert!(kills >= 2 * 2 * 6, "only {kills} steps");
}

scenario!(real: after_a_kill_before_the_create_the_wait_shows);
async fn after_a_kill_before_the_create_the_wait_shows(world: World) {
    let server = Postgres::shared().await;
    let site = Site::new(&world, &server).await;
    site.create_role(&site.name(ROLE)).await;
    let is_marked = |stop: &str| stop.starts_with("after") && stop.contains("pendingSince");
    within(PATIENCE, "the mark", run_until_killed(&world, GRACE, is_marked)).await;
    tokio::select! {
        () = run_until_killed(&world, PATIENCE * 10, |_| false) => unreachable!(),
        () = columns_show::<Role>(&world, ROLE, ["False", "CreatePending"]) => {}
    }
    assert!(!site.has(&site.name(ROLE)).await);
}

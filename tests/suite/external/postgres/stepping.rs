//! The `postgres` operator as a process of its own, for a test to kill.
//!
//! Before and after each write to the API server it prints a line, and waits for one on standard input. It ends
//! when that is closed.

use std::{env, path::Path, process, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use k8s_openapi::api::events::v1::Event;
use reconciler_core::testing::{ApiRequest, Faults, Requests};
use reconciler_tests::client_from;
use tokio::{
    io::{AsyncBufReadExt, BufReader, stdin},
    sync::{Mutex, mpsc},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [kubeconfig, namespace, grace] = arguments.as_slice() else {
        bail!("usage: stepping-postgres-operator KUBECONFIG NAMESPACE GRACE_SECONDS");
    };
    let (sender, go_aheads) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut lines = BufReader::new(stdin()).lines();
        while lines.next_line().await.is_ok_and(|line| line.is_some_and(|_| sender.send(()).is_ok())) {}
        process::exit(0)
    });
    let go_aheads = Arc::new(Mutex::new(go_aheads));
    let pause = |side: &'static str| {
        let go_aheads = go_aheads.clone();
        move |request: ApiRequest| async move {
            let mut go_aheads = go_aheads.lock().await;
            println!("{side} {}", request.json());
            go_aheads.recv().await;
        }
    };
    let writes = || Requests::all().writes().namespace(namespace).matching(|request| !request.is::<Event>());
    // One layer each, since a request meets only the first rule that matches it.
    let (outer, inner) = (Faults::new(), Faults::new());
    let (before, after) = (pause("before"), pause("after"));
    let _before = outer.on(writes()).before(before);
    let _after = inner.on(writes()).after(after);
    let client = outer.wrap(inner.wrap(client_from(Path::new(kubeconfig)).await));
    Ok(reconciler_examples_postgres::operator(&client, Some(namespace), Duration::from_secs(grace.parse()?))
        .run()
        .await?)
}

//! Runs the operator on the current kubeconfig, in that context's namespace.

use std::time::Duration;

use reconciler_core::Election;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let client = kube::Client::try_default().await?;
    let operator =
        reconciler_examples_postgres::operator(&client, client.default_namespace(), Duration::from_secs(60));
    Ok(operator.install_crds().leader_election(Election::new()).run().await?)
}

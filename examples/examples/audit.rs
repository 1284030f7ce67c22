//! Audits one Deployment from creation to deletion. The operator itself is in `src/audit.rs`.
//!
//! It runs on an embedded cluster, or with `--cluster` on the current kubeconfig.

use anyhow::Result;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Api, Client};
use reconciler_examples::{
    audit,
    demo::{self, Target, say, until},
};
use serde_json::{from_value, json};

const NAME: &str = "audit-demo";
const RECORD: &str = "audit-demo-audit";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    demo::log_to_stderr("warn");
    let client = Target::from_args().connect().await?;
    let controller = audit::controller(demo::narrated::<Deployment>(&client), client.default_namespace())
        .filter(|deployment| deployment.metadata.name.as_deref() == Some(NAME));
    demo::perform(controller, life(client)).await
}

async fn life(client: Client) -> Result<()> {
    let deployments = Api::<Deployment>::default_namespaced(client.clone());
    let records = Api::<ConfigMap>::default_namespaced(client);

    say("you", "create a labelled Deployment");
    let deployment = from_value(json!({
        "metadata": {"name": NAME, "labels": {audit::LABEL.0: audit::LABEL.1}},
        "spec": {
            "replicas": 0,
            "selector": {"matchLabels": {"app": NAME}},
            "template": {
                "metadata": {"labels": {"app": NAME}},
                "spec": {"containers": [{"name": "app", "image": "shop:1"}]},
            },
        },
    }))?;
    deployments.create(&Default::default(), &deployment).await?;
    until("the record", async || Ok(records.get_opt(RECORD).await?.is_some())).await?;

    say("you", "delete it");
    deployments.delete(NAME, &Default::default()).await?;
    until("the deletion", async || Ok(deployments.get_opt(NAME).await?.is_none())).await?;
    say("", &format!("The record says {}.", json!(records.get(RECORD).await?.data)));
    records.delete(RECORD, &Default::default()).await?;
    Ok(())
}

//! A controller for a built-in kind: no labelled Deployment goes without leaving a record.

use std::collections::BTreeMap;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    core::Selector,
};
use reconciler_core::{Controller, child_name, prelude::*};

/// Only Deployments with this label are audited.
pub const LABEL: (&str, &str) = ("example.com/audit", "true");

/// Stands for `Deployment`, on which this crate cannot derive. Its status is Kubernetes' own.
#[derive(GenReconciler)]
#[reconciler(resource = Deployment, finalizer = "example.com/audit", skip_status)]
struct Audited;

/// The controller, for one namespace.
pub fn controller(client: Client, namespace: &str) -> Controller<Deployment> {
    Audited::controller(client, Auditor)
        .agent("audit")
        .namespace(namespace)
        .labels(Selector::from_iter([LABEL]))
}

struct Auditor;

impl ReconcileKind<Deployment> for Auditor {
    async fn reconcile_kind(
        &self,
        deployment: &mut Deployment,
        ctx: &Context<Deployment>,
    ) -> Result<Outcome, Failure> {
        record(deployment, "running", ctx).await
    }
}

impl FinalizeKind<Deployment> for Auditor {
    async fn finalize_kind(
        &self,
        deployment: &mut Deployment,
        ctx: &Context<Deployment>,
    ) -> Result<Outcome, Failure> {
        record(deployment, "deleted", ctx).await
    }
}

/// The record must outlive the Deployment, so it is no child.
async fn record(deployment: &Deployment, state: &str, ctx: &Context<Deployment>) -> Result<Outcome, Failure> {
    let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
    let images: Vec<_> =
        pod.iter().flat_map(|pod| &pod.containers).filter_map(|c| c.image.as_deref()).collect();
    let name = child_name(&deployment.name_any(), "-audit");
    let record = ConfigMap {
        metadata: ObjectMeta { name: Some(name.clone()), ..Default::default() },
        data: Some(BTreeMap::from([("state".into(), state.into()), ("images".into(), images.join(" "))])),
        ..Default::default()
    };
    let records =
        Api::<ConfigMap>::namespaced(ctx.client().clone(), &deployment.namespace().unwrap_or_default());
    match records.patch(&name, &PatchParams::apply("audit").force(), &Patch::Apply(record)).await {
        Err(kube::Error::Api(status)) if is_namespace_terminating(&status) => {}
        result => drop(result?),
    }
    Ok(Outcome::Done)
}

/// Such a namespace takes no new record, and waiting for one would keep it from ever going.
fn is_namespace_terminating(status: &kube::core::Status) -> bool {
    status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .any(|cause| cause.reason == "NamespaceTerminating")
}

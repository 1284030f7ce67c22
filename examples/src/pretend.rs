//! Stands in for Kubernetes' workload controllers, which the embedded cluster lacks. Every Pod starts at once.

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
};
use kube::Client;
use reconciler_core::{Controller, prelude::*};
use serde_json::{Value, from_value, json};

/// The status of `deployment` once it has rolled out.
pub fn rolled_out(deployment: &Deployment) -> Value {
    let mut status =
        counted(deployment.metadata.generation, deployment.spec.as_ref().and_then(|it| it.replicas));
    status["conditions"] = json!([
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]);
    status
}

fn counted(generation: Option<i64>, replicas: Option<i32>) -> Value {
    let counts = ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"];
    let mut status = Value::from_iter(counts.map(|count| (count, replicas.unwrap_or(1))));
    status["observedGeneration"] = generation.into();
    status
}

/// Rolls out each StatefulSet.
pub fn stateful_sets(client: Client) -> Controller<StatefulSet> {
    StatefulSets::controller(client, StatefulSets).events(false)
}

/// Completes each Job, and tells `ran` of it.
pub fn jobs(client: Client, ran: impl Fn(&Job) + Send + Sync + 'static) -> Controller<Job> {
    Jobs::controller(client, Runner(ran)).events(false)
}

#[derive(GenReconciler)]
#[reconciler(resource = StatefulSet, no_finalizer)]
struct StatefulSets;

impl ReconcileKind<StatefulSet> for StatefulSets {
    async fn reconcile_kind(
        &self,
        set: &mut StatefulSet,
        _: &Context<StatefulSet>,
    ) -> Result<Outcome, Failure> {
        let mut status = counted(set.metadata.generation, set.spec.as_ref().and_then(|it| it.replicas));
        status["currentReplicas"] = status["replicas"].clone();
        set.status = Some(from_value(status)?);
        Ok(Outcome::Done)
    }
}

#[derive(GenReconciler)]
#[reconciler(resource = Job, no_finalizer)]
struct Jobs;

struct Runner<F>(F);

impl<F: Fn(&Job) + Send + Sync + 'static> ReconcileKind<Job> for Runner<F> {
    async fn reconcile_kind(&self, job: &mut Job, _: &Context<Job>) -> Result<Outcome, Failure> {
        if job.status.as_ref().is_none_or(|status| status.succeeded.is_none()) {
            (self.0)(job);
            job.status =
                from_value(json!({"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}))?;
        }
        Ok(Outcome::Done)
    }
}

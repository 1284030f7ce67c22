use k8s_openapi::api::core::v1::Pod;
use reconciler_core::prelude::*;

#[derive(GenReconciler)]
#[reconciler(resource = Pod, finalizer = "example.com/audit")]
struct Audited;

struct Auditor;

impl ReconcileKind<Pod> for Auditor {
    async fn reconcile_kind(&self, _: &mut Pod, _: &Context<Pod>) -> Result<Outcome, Failure> {
        Ok(Outcome::Done)
    }
}

fn start(client: kube::Client) {
    let _ = Audited::controller(client, Auditor);
}

fn main() {}

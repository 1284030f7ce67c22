use k8s_openapi::api::core::v1::Pod;
use reconciler_core::prelude::*;

#[derive(GenReconciler)]
#[reconciler(resource = Pod, no_finalizer)]
struct Audited;

struct Auditor;

fn start(client: kube::Client) {
    let _ = Audited::controller(client, Auditor);
}

fn main() {}

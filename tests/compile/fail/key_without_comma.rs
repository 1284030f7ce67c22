use k8s_openapi::api::apps::v1::Deployment;
use reconciler_core::prelude::*;

#[derive(GenReconciler)]
#[reconciler(resource = Deployment, skip_status no_finalizer)]
struct Audited;

fn main() {
    let _ = Audited::definition();
}

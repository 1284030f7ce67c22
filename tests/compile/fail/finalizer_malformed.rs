use k8s_openapi::api::apps::v1::Deployment;
use reconciler_core::prelude::*;

#[derive(GenReconciler)]
#[reconciler(resource = Deployment, finalizer = "example.com/clean up")]
struct Audited;

fn main() {
    let _ = Audited::definition();
}

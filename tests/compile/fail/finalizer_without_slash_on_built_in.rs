use reconciler_core::prelude::*;

#[derive(GenReconciler)]
#[reconciler(resource = k8s_openapi::api::apps::v1::Deployment, finalizer = "audit")]
struct Audited;

fn main() {
    let _ = Audited::definition();
}

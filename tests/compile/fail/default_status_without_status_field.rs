use k8s_openapi::api::core::v1::ConfigMap;
use reconciler_core::prelude::*;

#[derive(kube::Resource, GenReconciler, Clone, Debug, serde::Deserialize, serde::Serialize)]
#[resource(inherit = ConfigMap)]
#[reconciler(default_status)]
struct Settings {
    metadata: kube::core::ObjectMeta,
}

fn main() {
    let _ = Settings::definition();
}

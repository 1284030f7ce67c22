//! The children of a store.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{Secret, Service},
};
use kube::ResourceExt;
use md5::{Digest, Md5};
use serde_json::{Result, Value, from_value, json};

use super::Store;

pub(super) const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "store");

pub(super) fn secret(store: &Store, password: &str) -> Result<Secret> {
    from_value(json!({"metadata": metadata(store, "server"), "stringData": {"password": password}}))
}

/// Headless, so that each server has a name of its own.
pub(super) fn service(store: &Store) -> Result<Service> {
    from_value(json!({
        "metadata": metadata(store, "server"),
        "spec": {"clusterIP": "None", "selector": labels(store, "server"), "ports": [{"name": "store", "port": 7000}]},
    }))
}

pub(super) fn servers(store: &Store, image: &str, password_digest: &str) -> Result<StatefulSet> {
    let mut container = container(store, image, "serve");
    container["envFrom"] = json!([{"secretRef": {"name": name(store)}}]);
    from_value(json!({
        "metadata": metadata(store, "server"),
        "spec": {
            "replicas": store.spec.replicas,
            "serviceName": name(store),
            // Otherwise a Pod that never starts holds up the rollout that would mend it.
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels(store, "server")},
            "template": {
                "metadata": {
                    "labels": labels(store, "server"),
                    "annotations": {"example.com/password-digest": password_digest},
                },
                "spec": {"containers": [container]},
            },
        },
    }))
}

/// It does without the password, which a deletion in the foreground removes before the clean-up runs.
pub(super) fn job(store: &Store, command: &str) -> Result<Job> {
    let pod = json!({"restartPolicy": "Never", "containers": [container(store, &store.spec.image, command)]});
    from_value(json!({
        "metadata": {"generateName": format!("{command}-{}-", name(store)), "labels": labels(store, command)},
        "spec": {"activeDeadlineSeconds": 3600, "template": {"spec": pod}},
    }))
}

fn container(store: &Store, image: &str, command: &str) -> Value {
    let archive = format!("--archive={}/{}", store.namespace().unwrap_or_default(), store.name_any());
    json!({"name": "store", "image": image, "args": [command, archive]})
}

fn metadata(store: &Store, component: &str) -> Value {
    json!({"name": name(store), "labels": labels(store, component)})
}

fn labels(store: &Store, component: &str) -> Value {
    json!({
        MANAGED_BY.0: MANAGED_BY.1,
        "app.kubernetes.io/instance": name(store),
        "app.kubernetes.io/component": component,
    })
}

/// The store's own name where a Service and a StatefulSet can both have that, and else a digest of it.
fn name(store: &Store) -> String {
    /// A StatefulSet adds 11 characters to its name, and puts that into a label.
    const MAX_BYTES: usize = 52;
    let name = store.name_any();
    if name.len() <= MAX_BYTES && !name.contains('.') && name.starts_with(char::is_alphabetic) {
        return name;
    }
    format!("store-{:032x}", u128::from_be_bytes(Md5::digest(name).into()))
}

//! What webhooks add to the manifests.

use serde_json::{Value, json};

use super::{Document, labels, metadata};
use crate::operator::registration::Registration;

/// Pods of a release without webhooks have no port of this name, so the Service leaves them out.
const PORT: &str = "webhooks";

pub(super) fn service_and_configurations(registration: &Registration) -> Vec<Document> {
    let Registration { operator, namespace, url, .. } = registration;
    let service = url.is_none().then(|| {
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata(operator, &registration.service_name(), Some(namespace)),
            "spec": {"selector": labels(operator), "ports": [{"name": PORT, "port": 443, "targetPort": PORT}]},
        })
    });
    let configurations =
        registration.configurations().into_iter().filter(|(_, it)| it["webhooks"] != json!([]));
    let labelled = configurations.map(|(_, mut configuration)| {
        configuration["metadata"]["labels"] = json!(labels(operator));
        configuration
    });
    service.into_iter().chain(labelled).map(Document::Json).collect()
}

pub(super) fn add_to_pod(registration: &Registration, pod: &mut Value) -> Result<(), String> {
    let address = registration.address;
    if !address.ip().is_unspecified() || address.port() == 0 {
        if registration.url.is_some() {
            return Ok(());
        }
        return Err(format!(
            "a Service cannot reach {address}: give `Webhooks::new` the address 0.0.0.0 or [::] and a fixed port"
        ));
    }
    let container = &mut pod["containers"][0];
    let mut ports = container["ports"].as_array().cloned().unwrap_or_default();
    if ports.iter().any(|port| port["containerPort"] == address.port()) {
        return Err(format!("the port {} is given to both webhooks and metrics", address.port()));
    }
    ports.push(json!({"name": PORT, "containerPort": address.port()}));
    container["ports"] = ports.into();
    if container["readinessProbe"].is_null() {
        container["readinessProbe"] = json!({"tcpSocket": {"port": PORT}, "periodSeconds": 5});
    }
    if let Some(folder) = &registration.files {
        let folder = folder
            .to_str()
            .filter(|it| it.starts_with('/'))
            .ok_or("in a Pod, the folder of the certificate must be absolute")?;
        container["volumeMounts"] = json!([{"name": "webhook-tls", "mountPath": folder, "readOnly": true}]);
        let secret = format!("{}-tls", registration.service_name());
        pod["volumes"] = json!([{"name": "webhook-tls", "secret": {"secretName": secret}}]);
    }
    Ok(())
}

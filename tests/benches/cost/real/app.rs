//! The kind that all sides reconcile, and the children that all of them want.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{
            ConfigMap, ConfigMapEnvSource, Container, ContainerPort, EnvFromSource, HTTPGetAction, PodSpec,
            PodTemplateSpec, Probe, ResourceRequirements, Secret, SecretEnvSource, Service, ServicePort,
            ServiceSpec,
        },
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{Condition, LabelSelector},
        util::intstr::IntOrString,
    },
};
use kube::{CustomResource, ResourceExt, api::ObjectMeta};
use reconciler_core::GenReconciler;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const REPLICAS: i32 = 2;
/// The entry of a ConfigMap that an app's status repeats.
pub const VERSION: &str = "VERSION";
/// The label of all children, to which every side narrows its watches.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "bench");

#[derive(CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "bench.example.com", version = "v1", kind = "App", namespaced, status = "AppStatus")]
#[reconciler(finalizer = "bench.example.com/cleanup", conditions(Configured, Available))]
#[serde(rename_all = "camelCase")]
pub struct AppSpec {
    pub image: String,
    pub replicas: i32,
    pub config_map: String,
    pub database: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct AppStatus {
    #[serde(default)]
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
    pub config_version: Option<String>,
    pub updated_replicas: Option<i32>,
}

impl AppStatus {
    pub fn describe(&mut self, config: &ConfigMap, deployment: &Deployment) {
        self.config_version = config.data.as_ref().and_then(|data| data.get(VERSION)).cloned();
        self.updated_replicas = deployment.status.as_ref().and_then(|status| status.updated_replicas);
    }
}

impl App {
    /// Whether this generation is yet to get its event.
    pub fn is_unobserved(&self) -> bool {
        self.status.as_ref().and_then(|status| status.observed_generation) != self.metadata.generation
    }

    pub fn deployment(&self, config_digest: String) -> Deployment {
        let amounts = |cpu: &str, memory: &str| {
            Some([("cpu".into(), Quantity(cpu.into())), ("memory".into(), Quantity(memory.into()))].into())
        };
        let health = HTTPGetAction { path: Some("/healthz".into()), port: http_port(), ..Default::default() };
        let config = ConfigMapEnvSource { name: self.spec.config_map.clone(), optional: None };
        let secret = SecretEnvSource { name: self.name_any(), optional: None };
        let container = Container {
            name: "app".into(),
            image: Some(self.spec.image.clone()),
            ports: Some(vec![ContainerPort {
                name: Some("http".into()),
                container_port: 8080,
                ..Default::default()
            }]),
            env_from: Some(vec![
                EnvFromSource { config_map_ref: Some(config), ..Default::default() },
                EnvFromSource { secret_ref: Some(secret), ..Default::default() },
            ]),
            resources: Some(ResourceRequirements {
                requests: amounts("100m", "128Mi"),
                limits: amounts("1", "256Mi"),
                ..Default::default()
            }),
            readiness_probe: Some(Probe { http_get: Some(health), ..Default::default() }),
            ..Default::default()
        };
        let template = PodTemplateSpec {
            metadata: Some(ObjectMeta {
                labels: self.child_labels(),
                annotations: Some([("bench.example.com/config".into(), config_digest)].into()),
                ..Default::default()
            }),
            spec: Some(PodSpec { containers: vec![container], ..Default::default() }),
        };
        let selector = LabelSelector { match_labels: self.child_labels(), ..Default::default() };
        let spec =
            DeploymentSpec { replicas: Some(self.spec.replicas), selector, template, ..Default::default() };
        Deployment { metadata: self.child_metadata(), spec: Some(spec), status: None }
    }

    pub fn service(&self) -> Service {
        let port = ServicePort { port: 80, target_port: Some(http_port()), ..Default::default() };
        let spec =
            ServiceSpec { selector: self.child_labels(), ports: Some(vec![port]), ..Default::default() };
        Service { metadata: self.child_metadata(), spec: Some(spec), status: None }
    }

    pub fn secret(&self) -> Secret {
        let url = format!("postgres://{0}@db.example.com:5432/{0}", self.spec.database);
        let data = [("DATABASE_URL".into(), ByteString(url.into()))];
        Secret { metadata: self.child_metadata(), data: Some(data.into()), ..Default::default() }
    }

    fn child_metadata(&self) -> ObjectMeta {
        ObjectMeta { name: Some(self.name_any()), labels: self.child_labels(), ..Default::default() }
    }

    fn child_labels(&self) -> Option<BTreeMap<String, String>> {
        let instance = ("app.kubernetes.io/instance".into(), self.name_any());
        Some([(MANAGED_BY.0.into(), MANAGED_BY.1.into()), instance].into())
    }
}

fn http_port() -> IntOrString {
    IntOrString::String("http".into())
}

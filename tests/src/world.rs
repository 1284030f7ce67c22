//! What a scenario runs in.

use std::{fmt::Debug, path::Path};

use k8s_openapi::{
    api::{core::v1::Namespace, events::v1::Event},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, CustomResourceExt, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, Patch, PatchParams},
    core::NamespaceResourceScope,
};
use reconciler_core::testing::{Cluster, Faults, Requests};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Logs, client_from, eventually_ok};

/// A namespaced kind.
pub trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned
{
}

impl<K> Namespaced for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
{
}

/// A cluster, and a fresh namespace in it. The methods act as a user does: in that namespace, and past the faults.
///
/// Tests share the real cluster, so keep each controller to the namespace.
#[derive(Clone)]
pub struct World {
    /// The test's own client: no faults, no log.
    pub client: Client,
    /// The client to give to the controller: it goes through `faults`.
    pub operator: Client,
    /// The rules and the request log of `operator`.
    pub faults: Faults,
    /// The name of the namespace. No other test on the cluster has it, so it also serves to name cluster-scoped things.
    pub namespace: String,
    /// What has been logged.
    pub logs: Logs,
    /// The embedded cluster; `None` on a real one.
    pub cluster: Option<Cluster>,
}

impl World {
    /// A world on the real cluster of this kubeconfig. Use it on a single-threaded runtime, or `logs` misses lines.
    pub async fn real(kubeconfig: &Path) -> Self {
        Self::new(client_from(kubeconfig).await, format!("test-{:012x}", fastrand::u64(..1 << 48))).await
    }

    /// A world on an embedded cluster of its own.
    pub async fn embedded() -> Self {
        let cluster = Cluster::new();
        let world = Self::new(cluster.client(), "test".into()).await;
        Self { cluster: Some(cluster), ..world }
    }

    async fn new(client: Client, namespace: String) -> Self {
        let logs = Logs::capture();
        let metadata = ObjectMeta { name: Some(namespace.clone()), ..Default::default() };
        let object = Namespace { metadata, ..Default::default() };
        Api::all(client.clone()).create(&Default::default(), &object).await.unwrap();
        let faults = Faults::new();
        Self { operator: faults.wrap(client.clone()), client, faults, namespace, logs, cluster: None }
    }

    /// Whether this is a real API server, with a running clock.
    pub fn is_real(&self) -> bool {
        self.cluster.is_none()
    }

    /// Installs the CRD of `K`, and waits until it is served.
    pub async fn install<K: CustomResourceExt>(&self) {
        self.install_crd(K::crd()).await;
    }

    /// Installs a CRD, and waits until it is served. Tests share CRDs: an altered one needs a kind of its own.
    pub async fn install_crd(&self, crd: CustomResourceDefinition) {
        if let Some(cluster) = &self.cluster {
            return cluster.register(crd);
        }
        let (name, spec) = (crd.name_any(), &crd.spec);
        let kind = GroupVersionKind::gvk(&spec.group, &spec.versions[0].name, &spec.names.kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, &spec.names.plural);
        let crds = Api::<CustomResourceDefinition>::all(self.client.clone());
        let objects = Api::<DynamicObject>::all_with(self.client.clone(), &resource);
        eventually_ok(&format!("the CRD {name}"), async || -> anyhow::Result<()> {
            crds.patch(&name, &PatchParams::apply("tests").force(), &Patch::Apply(&crd)).await?;
            objects.list_metadata(&ListParams::default().limit(1)).await?;
            // Discovery follows a moment later, and an operator consults it at start-up.
            let served = self.client.list_api_group_resources(&resource.api_version).await?.resources;
            anyhow::ensure!(served.iter().any(|it| it.name == resource.plural), "it is not in discovery");
            Ok(())
        })
        .await;
    }

    /// The objects of kind `K` in the namespace.
    pub fn api<K: Namespaced>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Creates an object.
    pub async fn create<K: Namespaced>(&self, object: &K) -> K {
        self.api().create(&Default::default(), object).await.unwrap()
    }

    /// Reads an object, which must exist.
    pub async fn get<K: Namespaced>(&self, name: &str) -> K {
        self.api().get(name).await.unwrap()
    }

    /// Sends a merge patch.
    pub async fn patch<K: Namespaced>(&self, name: &str, patch: Value) -> K {
        self.api().patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap()
    }

    /// Sends a merge patch of the status: `status` is what goes under that key.
    pub async fn patch_status<K: Namespaced>(&self, name: &str, status: Value) -> K {
        let patch = Patch::Merge(Value::from_iter([("status", status)]));
        self.api().patch_status(name, &Default::default(), &patch).await.unwrap()
    }

    /// Asks for an object's deletion.
    pub async fn delete<K: Namespaced>(&self, name: &str) {
        self.api::<K>().delete(name, &Default::default()).await.unwrap();
    }

    /// Waits until an object exists and passes `check`, and returns it. `what` says what is awaited, such as "Ready".
    pub async fn until<K: Namespaced>(&self, name: &str, what: &str, check: impl Fn(&K) -> bool) -> K {
        eventually_ok(&format!("{name} to be {what}"), async || match self.api::<K>().get(name).await {
            Ok(object) if check(&object) => Ok(object),
            Ok(object) => Err(self.report(object)),
            Err(error) => Err(error.to_string()),
        })
        .await
    }

    /// Waits until an object is gone.
    pub async fn gone<K: Namespaced>(&self, name: &str) {
        eventually_ok(&format!("{name} to be gone"), async || match self.api::<K>().get_opt(name).await {
            Ok(None) => Ok(()),
            Ok(Some(object)) => Err(self.report(object)),
            Err(error) => Err(error.to_string()),
        })
        .await;
    }

    /// The events about objects of this name in the namespace.
    pub async fn events(&self, name: &str) -> Vec<Event> {
        let mut events = self.api::<Event>().list(&Default::default()).await.unwrap().items;
        events.retain(|event| event.regarding.as_ref().and_then(|it| it.name.as_deref()) == Some(name));
        events
    }

    /// Waits for an event with this reason about an object of this name.
    pub async fn event(&self, name: &str, reason: &str) -> Event {
        eventually_ok(&format!("an event {reason} about {name}"), async || {
            let events = self.events(name).await;
            let found = events.iter().find(|event| event.reason.as_deref() == Some(reason)).cloned();
            found.ok_or_else(|| format!("there are {:?}", Vec::from_iter(events.iter().map(|it| &it.reason))))
        })
        .await
    }

    /// An object, and the operator's last requests.
    fn report(&self, mut object: impl Namespaced) -> String {
        object.meta_mut().managed_fields = None;
        let log = self.faults.log(&Requests::all());
        let last = log[log.len().saturating_sub(20)..].iter().map(|request| format!("\n  {request}"));
        let object = serde_json::to_string(&object).unwrap();
        format!("it is {object:.4000}\nthe operator's last requests:{}", String::from_iter(last))
    }
}

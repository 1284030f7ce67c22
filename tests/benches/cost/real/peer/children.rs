//! How the peer makes a child as its manifest says.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Secret, Service},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::reflector::{ObjectRef, Store},
};
use reconciler_core::Object;
use reconciler_tests::Namespaced;
use serde_json::{Value, to_value};

use super::{App, digest};
use crate::work::MANAGER;

/// Tells that the manifest has lost a field, which comparing values would miss.
const MANIFEST_DIGEST: &str = "bench.example.com/manifest";

/// The caches of the peer that has any.
#[derive(Default)]
pub struct Children {
    pub deployments: Option<Store<Deployment>>,
    pub services: Option<Store<Service>>,
    pub secrets: Option<Store<Secret>>,
}

pub async fn apply<T: Namespaced + Object>(
    client: &Client,
    app: &App,
    mut child: T,
    cache: Option<&Store<T>>,
) -> kube::Result<Arc<T>> {
    let (name, namespace) = (child.name_any(), app.namespace().unwrap_or_default());
    child.owner_references_mut().extend(app.controller_owner_ref(&()));
    if let Some(cache) = cache {
        cache.wait_until_ready().await.map_err(|error| kube::Error::Service(error.into()))?;
        let manifest = digest(&child)?;
        child.annotations_mut().insert(MANIFEST_DIGEST.into(), manifest);
        let tree = |object: &T| to_value(object).map_err(kube::Error::SerdeError);
        if let Some(cached) = cache.get(&ObjectRef::new(&name).within(&namespace))
            && has_all(&tree(&cached)?, &tree(&child)?)
        {
            return Ok(cached);
        }
    }
    let api = Api::<T>::namespaced(client.clone(), &namespace);
    api.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(child)).await.map(Arc::new)
}

/// What the server has added as defaults is no drift.
fn has_all(stored: &Value, wanted: &Value) -> bool {
    match (stored, wanted) {
        (_, Value::Object(members)) => members.iter().all(|(name, wanted)| has_all(&stored[name], wanted)),
        (Value::Array(stored), Value::Array(wanted)) => {
            stored.len() == wanted.len() && stored.iter().zip(wanted).all(|(one, other)| has_all(one, other))
        }
        _ => stored == wanted,
    }
}

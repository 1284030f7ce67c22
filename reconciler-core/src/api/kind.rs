//! A kind of object, as a bound and as a value.

use std::{any::TypeId, fmt};

use kube::{
    Resource,
    core::{DynamicObject, NamespaceResourceScope, discovery::ApiResource},
};
use serde::{Serialize, de::DeserializeOwned};

/// A typed Kubernetes object. Every `CustomResource` and every kind of `k8s-openapi` is one.
pub trait Object:
    Resource<DynamicType = (), Scope: 'static> + Clone + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: Resource<DynamicType = (), Scope: 'static>
        + Clone
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// Where a kind is served. Lets most of the library be compiled once instead of once per type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Kind {
    pub(crate) resource: ApiResource,
    pub(crate) namespaced: bool,
    /// The Rust type is a `PartialObjectMeta`.
    pub(crate) metadata_only: bool,
}

impl Kind {
    pub(crate) fn of<K: Object>() -> Self {
        Self {
            resource: ApiResource::erase::<K>(&()),
            namespaced: TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>(),
            metadata_only: K::metadata_api(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.resource.kind
    }

    /// The same objects, whatever the version or the Rust type.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (&self.resource.group, &self.resource.plural) == (&other.resource.group, &other.resource.plural)
    }

    /// Builds requests for the objects of `namespace`, or of all namespaces.
    pub(crate) fn requests(&self, namespace: Option<&str>) -> kube::core::Request {
        let namespace = namespace.filter(|_| self.namespaced);
        kube::core::Request::new(DynamicObject::url_path(&self.resource, namespace))
    }
}

/// `<plural>.<group>`, as kubectl and CRDs name it.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.resource.group.as_str() {
            "" => f.write_str(&self.resource.plural),
            group => write!(f, "{}.{group}", self.resource.plural),
        }
    }
}

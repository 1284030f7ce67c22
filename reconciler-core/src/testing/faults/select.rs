//! Choosing requests.

use std::{fmt, sync::Arc};

use kube::Resource;

use super::{ApiRequest, Verb};

type Test = Arc<dyn Fn(&ApiRequest) -> bool + Send + Sync>;

/// A choice of requests. Each method narrows it.
#[derive(Clone)]
#[must_use]
pub struct Requests(Vec<Test>);

impl Requests {
    /// Every request.
    pub fn all() -> Self {
        Self(Vec::new())
    }

    /// The requests about the kind `K`.
    pub fn of<K: Resource<DynamicType = ()> + 'static>() -> Self {
        Self::all().matching(ApiRequest::is::<K>)
    }

    /// Only those with this verb.
    pub fn verb(self, verb: Verb) -> Self {
        self.matching(move |request| request.verb == verb)
    }

    /// Only those that can change an object.
    pub fn writes(self) -> Self {
        self.matching(ApiRequest::is_write)
    }

    /// Only those in this namespace.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        let namespace = Some(namespace.into());
        self.matching(move |request| request.namespace == namespace)
    }

    /// Only those about an object of this name.
    pub fn named(self, name: impl Into<String>) -> Self {
        let name = Some(name.into());
        self.matching(move |request| request.name == name)
    }

    /// Only those to this subresource, such as `status`.
    pub fn subresource(self, subresource: impl Into<String>) -> Self {
        let subresource = Some(subresource.into());
        self.matching(move |request| request.subresource == subresource)
    }

    /// Only those to no subresource.
    pub fn main_resource(self) -> Self {
        self.matching(|request| request.subresource.is_none())
    }

    /// Only those that pass `test`.
    pub fn matching(mut self, test: impl Fn(&ApiRequest) -> bool + Send + Sync + 'static) -> Self {
        self.0.push(Arc::new(test));
        self
    }

    /// Whether `request` is among them.
    pub fn contains(&self, request: &ApiRequest) -> bool {
        self.0.iter().all(|test| test(request))
    }
}

impl fmt::Debug for Requests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Requests").finish_non_exhaustive()
    }
}

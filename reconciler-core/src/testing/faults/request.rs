//! What an HTTP request means to an API server.

use std::fmt;

use bytes::Bytes;
use http::{Method, Uri, header::CONTENT_TYPE, request::Parts};
use kube::Resource;
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// What a request does, in the words of RBAC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// Reads one object, or a path that is no resource, such as discovery.
    Get,
    /// Reads a collection.
    List,
    /// Follows a collection.
    Watch,
    /// A `POST`.
    Create,
    /// A `PUT`.
    Update,
    /// A patch of any type, server-side apply included.
    Patch,
    /// Deletes one object.
    Delete,
    /// Deletes a collection.
    DeleteCollection,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
        })
    }
}

/// A request to the API server. It displays as `patch buckets/status default/photos`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ApiRequest {
    /// What it does.
    pub verb: Verb,
    /// The API group; empty for the core group.
    pub group: String,
    /// The kind's plural name; empty for a path that is no resource, such as discovery.
    pub plural: String,
    /// `None` for a cluster-scoped kind, and for a read across all namespaces.
    pub namespace: Option<String>,
    /// The object's name. That of a create is taken from its body.
    pub name: Option<String>,
    /// Such as `status`.
    pub subresource: Option<String>,
    /// Path and query, as sent.
    pub uri: Uri,
    /// The body's media type, which tells the types of patch apart.
    pub content_type: Option<String>,
    /// The body, as sent.
    pub body: Bytes,
}

impl ApiRequest {
    pub(crate) fn parse(head: &Parts, body: Bytes) -> Self {
        let segments: Vec<&str> = head.uri.path().split('/').filter(|part| !part.is_empty()).collect();
        let (group, rest) = match segments.as_slice() {
            ["api", _version, rest @ ..] => ("", rest),
            ["apis", group, _version, rest @ ..] => (*group, rest),
            _ => ("", &[][..]),
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] if group.is_empty() => (None, rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            _ => (None, rest),
        };
        let decoded = |segment: &str| percent_decode_str(segment).decode_utf8_lossy().into_owned();
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let mut request = Self {
            verb: Verb::Get,
            group: group.to_owned(),
            plural: rest.first().copied().unwrap_or_default().to_owned(),
            namespace: namespace.map(decoded),
            name: rest.get(1).copied().map(decoded),
            subresource: rest.get(2).copied().map(decoded),
            uri: head.uri.clone(),
            content_type: content_type.map(str::to_owned),
            body,
        };
        let on_collection = rest.len() == 1;
        request.verb = match head.method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE if on_collection => Verb::DeleteCollection,
            Method::DELETE => Verb::Delete,
            _ if matches!(request.parameter("watch").as_deref(), Some("true" | "1")) => Verb::Watch,
            _ if on_collection => Verb::List,
            _ => Verb::Get,
        };
        if request.verb == Verb::Create && on_collection {
            request.name = request.json()["metadata"]["name"].as_str().map(str::to_owned);
        }
        request
    }

    /// Whether it is about the kind `K`, in any version.
    pub fn is<K: Resource<DynamicType = ()>>(&self) -> bool {
        self.plural == K::plural(&()) && self.group == K::group(&())
    }

    /// Whether its verb is one that can change an object.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch)
    }

    /// The body, parsed anew on each call; `Null` if it is empty or no JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// A parameter of the query, such as `labelSelector`.
    pub fn parameter(&self, name: &str) -> Option<String> {
        form_urlencoded::parse(self.uri.query()?.as_bytes())
            .find_map(|(key, value)| (key == name).then(|| value.into_owned()))
    }
}

impl fmt::Display for ApiRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.plural.is_empty() {
            return write!(f, "{} {}", self.verb, self.uri.path());
        }
        write!(f, "{} {}", self.verb, self.plural)?;
        if let Some(subresource) = &self.subresource {
            write!(f, "/{subresource}")?;
        }
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => write!(f, " {namespace}/{name}"),
            (Some(namespace), None) => write!(f, " in {namespace}"),
            (None, Some(name)) => write!(f, " {name}"),
            (None, None) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_shape_of_path() {
        let body = Bytes::from_static(br#"{"metadata":{"name":"new"}}"#);
        for (method, uri, shown) in [
            ("GET", "/version", "get /version"),
            ("GET", "/apis/apps/v1", "get /apis/apps/v1"),
            ("GET", "/api/v1/pods?&limit=5", "list pods"),
            ("GET", "/api/v1/namespaces/a/pods?&watch=true", "watch pods in a"),
            ("GET", "/api/v1/pods?labelSelector=watch%3Dtrue", "list pods"),
            ("GET", "/api/v1/namespaces/a", "get namespaces a"),
            ("PUT", "/api/v1/namespaces/a/finalize", "update namespaces/finalize a"),
            ("POST", "/api/v1/namespaces/a/pods?", "create pods a/new"),
            ("POST", "/api/v1/namespaces/a/pods/b/eviction", "create pods/eviction a/b"),
            ("PATCH", "/apis/apps/v1/namespaces/a/deployments/b/status", "patch deployments/status a/b"),
            ("DELETE", "/apis/x.io/v1/roles/a%3Ab", "delete roles a:b"),
            ("DELETE", "/apis/x.io/v1/roles", "deletecollection roles"),
        ] {
            let (head, ()) = http::Request::builder().method(method).uri(uri).body(()).unwrap().into_parts();
            assert_eq!(ApiRequest::parse(&head, body.clone()).to_string(), shown);
        }
    }
}

//! What an operator asks before it starts: which kinds exist, and what it may do.

use http::{Method, StatusCode};
use serde_json::json;

use super::{
    catalog::{Catalog, api_version},
    object::Object,
    refusal::{Refusal, Result},
    reply::Reply,
    request::{Call, Path},
};

pub(super) fn resources(catalog: &Catalog, group: &str, version: &str) -> Result<Reply> {
    // Every kind of such a group is served, so no list would be true, and neither would a 404.
    let kinds = catalog.kinds_in(group, version).ok_or_else(|| {
        Refusal::unimplemented(format_args!("discovery of {group} until one of its CRDs is registered"))
    })?;
    if kinds.is_empty() {
        return Err(Refusal::no_such_path());
    }
    let mut resources = Vec::new();
    for kind in kinds {
        let entry = |name: &str, singular: &str, verbs: &[&str]| {
            json!({
                "name": name, "singularName": singular, "kind": kind.name, "namespaced": kind.namespaced, "verbs": verbs,
            })
        };
        let verbs = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"];
        resources.push(entry(&kind.plural, &kind.name.to_lowercase(), &verbs));
        if kind.has_status {
            resources.push(entry(&format!("{}/status", kind.plural), "", &["get", "patch", "update"]));
        }
    }
    let list = json!({
        "kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version(group, version),
        "resources": resources,
    });
    Ok(Reply::value(StatusCode::OK, &list))
}

/// Whether `path` names a question to the server, which must not be stored like an object.
pub(super) fn is_review(path: &Path) -> bool {
    matches!(path.group, "authorization.k8s.io" | "authentication.k8s.io")
}

/// There is one user, who may do everything.
pub(super) fn review(path: &Path, call: &Call) -> Result<Reply> {
    if path.plural != "selfsubjectaccessreviews" {
        return Err(Refusal::unimplemented(path.plural));
    }
    if call.method != Method::POST {
        return Err(Refusal::method_not_allowed());
    }
    let mut review = call.document()?;
    if !review["spec"].is_object() {
        return Err(Refusal::unprocessable("spec: Required value"));
    }
    review.set("status", json!({ "allowed": true }));
    Ok(Reply::value(StatusCode::CREATED, &review))
}

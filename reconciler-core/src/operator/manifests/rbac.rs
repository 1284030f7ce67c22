//! A ClusterRole for what is needed everywhere, and a Role for each namespace that needs more.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::{self as rbac, PolicyRule};
use serde_json::json;

use super::{Blueprint, Document, Manifests, metadata};
use crate::api::names::check_namespace;

pub(super) fn roles_and_bindings(
    manifests: &Manifests,
    operator: &Blueprint,
) -> Result<Vec<Document>, String> {
    let permissions = operator.permissions();
    let needed = permissions.iter().map(|(target, verbs)| {
        let rule = PolicyRule {
            api_groups: Some(vec![target.group.clone()]),
            resources: Some(vec![target.path()]),
            resource_names: target.name.clone().map(|name| vec![name]),
            verbs: verbs.into_iter().map(Into::into).collect(),
            ..PolicyRule::default()
        };
        (target.namespace.clone(), rule)
    });
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for (namespace, rule) in needed.chain(manifests.rules.iter().cloned()) {
        by_namespace.entry(namespace).or_default().push(rule);
    }

    // Installations in two namespaces must not overwrite each other's bindings.
    let name = format!("{}:{}", manifests.namespace, operator.name);
    let account = rbac::Subject {
        kind: "ServiceAccount".into(),
        name: operator.name.clone(),
        namespace: Some(manifests.namespace.clone()),
        api_group: None,
    };
    // Whether `api_group` is an `Option` depends on the Kubernetes version that the application picks.
    let role_ref = |kind: &str| {
        serde_json::from_value(json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name}))
            .map_err(|error| format!("cannot build a binding: {error}"))
    };
    let mut documents = Vec::new();
    for (namespace, rules) in by_namespace {
        let metadata = metadata(&operator.name, &name, namespace.as_deref());
        let (rules, subjects) = (Some(rules), Some(vec![account.clone()]));
        documents.extend(if let Some(namespace) = namespace {
            check_namespace(&namespace)?;
            [
                Document::Role(rbac::Role { metadata: metadata.clone(), rules }),
                Document::RoleBinding(rbac::RoleBinding { metadata, role_ref: role_ref("Role")?, subjects }),
            ]
        } else {
            let role_ref = role_ref("ClusterRole")?;
            [
                Document::ClusterRole(rbac::ClusterRole {
                    metadata: metadata.clone(),
                    rules,
                    aggregation_rule: None,
                }),
                Document::ClusterRoleBinding(rbac::ClusterRoleBinding { metadata, role_ref, subjects }),
            ]
        });
    }
    Ok(documents)
}

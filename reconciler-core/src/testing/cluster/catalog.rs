//! What the server knows about each kind: from a table, from a CRD, or from the first object stored.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    object::Object,
    refusal::{Cause, Refusal, Result},
    schema::Schema,
};

pub(super) const NAMESPACES: &str = "namespaces";
pub(super) const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";

/// One version of a kind.
#[derive(Clone)]
pub(super) struct Kind {
    pub(super) group: String,
    pub(super) api_version: String,
    pub(super) plural: String,
    /// `<plural>.<group>`, or the plural alone in the core group. All versions share it.
    pub(super) resource: String,
    /// Empty, as `namespaced` is `None`, until an object of an unregistered kind is stored.
    pub(super) name: String,
    pub(super) namespaced: Option<bool>,
    pub(super) has_status: bool,
    pub(super) has_generation: bool,
    pub(super) origin: Origin,
    pub(super) schema: Arc<Schema>,
    /// What a field selector may name, beside name and namespace.
    pub(super) selectable: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Builtin,
    Registered,
    /// Registered, but reading this version would take a conversion webhook.
    Converted,
    Unregistered,
}

impl Kind {
    pub(super) fn is_builtin(&self) -> bool {
        self.origin == Origin::Builtin
    }

    /// Whether a replace creates the object when there is none.
    pub(super) fn creates_on_replace(&self) -> bool {
        self.is_builtin()
            && (self.group == RBAC
                || matches!(&*self.plural, "leases" | "events" | "endpoints" | "services" | "limitranges"))
    }

    /// Whether a replace must carry a `resourceVersion`.
    pub(super) fn requires_version(&self) -> bool {
        !self.is_builtin()
            || matches!(&*self.plural, "leases" | "customresourcedefinitions" | "poddisruptionbudgets")
    }
}

pub(super) const RBAC: &str = "rbac.authorization.k8s.io";

const NAMESPACED: u8 = 1;
const STATUS: u8 = 2;
const GENERATION: u8 = 4;
const WORKLOAD: u8 = NAMESPACED | STATUS | GENERATION;

/// Group, plural, kind and traits of the built-in kinds that operators meet.
const BUILTINS: &[(&str, &str, &str, u8)] = &[
    ("", "configmaps", "ConfigMap", NAMESPACED),
    ("", "endpoints", "Endpoints", NAMESPACED),
    ("", "events", "Event", NAMESPACED),
    ("", "limitranges", "LimitRange", NAMESPACED),
    ("", "namespaces", "Namespace", STATUS),
    ("", "nodes", "Node", STATUS),
    ("", "persistentvolumeclaims", "PersistentVolumeClaim", NAMESPACED | STATUS),
    ("", "persistentvolumes", "PersistentVolume", STATUS),
    ("", "pods", "Pod", WORKLOAD),
    ("", "podtemplates", "PodTemplate", NAMESPACED | GENERATION),
    ("", "replicationcontrollers", "ReplicationController", WORKLOAD),
    ("", "resourcequotas", "ResourceQuota", NAMESPACED | STATUS),
    ("", "secrets", "Secret", NAMESPACED),
    ("", "serviceaccounts", "ServiceAccount", NAMESPACED),
    ("", "services", "Service", NAMESPACED | STATUS),
    (
        "admissionregistration.k8s.io",
        "mutatingwebhookconfigurations",
        "MutatingWebhookConfiguration",
        GENERATION,
    ),
    (
        "admissionregistration.k8s.io",
        "validatingwebhookconfigurations",
        "ValidatingWebhookConfiguration",
        GENERATION,
    ),
    ("apiextensions.k8s.io", "customresourcedefinitions", "CustomResourceDefinition", STATUS | GENERATION),
    ("apps", "controllerrevisions", "ControllerRevision", NAMESPACED),
    ("apps", "daemonsets", "DaemonSet", WORKLOAD),
    ("apps", "deployments", "Deployment", WORKLOAD),
    ("apps", "replicasets", "ReplicaSet", WORKLOAD),
    ("apps", "statefulsets", "StatefulSet", WORKLOAD),
    ("autoscaling", "horizontalpodautoscalers", "HorizontalPodAutoscaler", NAMESPACED | STATUS),
    ("batch", "cronjobs", "CronJob", WORKLOAD),
    ("batch", "jobs", "Job", WORKLOAD),
    ("certificates.k8s.io", "certificatesigningrequests", "CertificateSigningRequest", STATUS),
    ("coordination.k8s.io", "leases", "Lease", NAMESPACED),
    ("discovery.k8s.io", "endpointslices", "EndpointSlice", NAMESPACED | GENERATION),
    ("events.k8s.io", "events", "Event", NAMESPACED),
    ("networking.k8s.io", "ingressclasses", "IngressClass", GENERATION),
    ("networking.k8s.io", "ingresses", "Ingress", WORKLOAD),
    ("networking.k8s.io", "networkpolicies", "NetworkPolicy", NAMESPACED | GENERATION),
    ("node.k8s.io", "runtimeclasses", "RuntimeClass", 0),
    ("policy", "poddisruptionbudgets", "PodDisruptionBudget", WORKLOAD),
    (RBAC, "clusterrolebindings", "ClusterRoleBinding", 0),
    (RBAC, "clusterroles", "ClusterRole", 0),
    (RBAC, "rolebindings", "RoleBinding", NAMESPACED),
    (RBAC, "roles", "Role", NAMESPACED),
    ("scheduling.k8s.io", "priorityclasses", "PriorityClass", GENERATION),
    ("storage.k8s.io", "csidrivers", "CSIDriver", 0),
    ("storage.k8s.io", "csinodes", "CSINode", 0),
    ("storage.k8s.io", "storageclasses", "StorageClass", 0),
    ("storage.k8s.io", "volumeattachments", "VolumeAttachment", STATUS),
];

fn selectable(resource: &str) -> &'static [&'static str] {
    match resource {
        "secrets" => &["type"],
        "namespaces" => &["status.phase"],
        "pods" => &["spec.nodeName", "status.phase"],
        "events" => &[
            "reason",
            "type",
            "involvedObject.kind",
            "involvedObject.name",
            "involvedObject.namespace",
            "involvedObject.uid",
        ],
        "events.events.k8s.io" => &[
            "reason",
            "type",
            "regarding.kind",
            "regarding.name",
            "regarding.namespace",
            "regarding.uid",
            "reportingController",
        ],
        _ => &[],
    }
}

#[derive(Clone)]
pub(super) struct Catalog {
    /// The served versions by CRD name. A deleted CRD stays, with none.
    defined: BTreeMap<String, Vec<Arc<Kind>>>,
    /// Unregistered kinds of which an object has been stored, by resource.
    learned: BTreeMap<String, Kind>,
    schemaless: Arc<Schema>,
}

impl Catalog {
    pub(super) fn new() -> Self {
        Self {
            defined: BTreeMap::new(),
            learned: BTreeMap::new(),
            schemaless: Arc::new(Schema::schemaless()),
        }
    }

    pub(super) fn find(&self, group: &str, version: &str, plural: &str) -> Result<Arc<Kind>> {
        let resource = resource(group, plural);
        let api_version = api_version(group, version);
        if let Some(versions) = self.defined.get(&resource) {
            let kind =
                versions.iter().find(|it| it.api_version == api_version).ok_or_else(Refusal::no_such_path)?;
            return match kind.origin {
                Origin::Converted => Err(Refusal::unimplemented("conversion webhooks")),
                _ => Ok(Arc::clone(kind)),
            };
        }
        let mut kind =
            self.learned.get(&resource).cloned().unwrap_or_else(|| self.unregistered(group, plural));
        kind.api_version = api_version;
        if let Some(&(.., name, traits)) = BUILTINS.iter().find(|it| it.1 == plural && it.0 == group) {
            kind.name = name.to_owned();
            kind.namespaced = Some(traits & NAMESPACED != 0);
            kind.has_status = traits & STATUS != 0;
            kind.has_generation = traits & GENERATION != 0;
            kind.origin = Origin::Builtin;
            kind.selectable = selectable(&resource).iter().map(|&field| field.to_owned()).collect();
        }
        Ok(Arc::new(kind))
    }

    /// The schema of what all kinds have in common.
    pub(super) fn envelope(&self) -> &Schema {
        &self.schemaless
    }

    fn unregistered(&self, group: &str, plural: &str) -> Kind {
        Kind {
            group: group.to_owned(),
            api_version: String::new(),
            plural: plural.to_owned(),
            resource: resource(group, plural),
            name: String::new(),
            namespaced: None,
            has_status: true,
            has_generation: true,
            origin: Origin::Unregistered,
            schema: Arc::clone(&self.schemaless),
            selectable: Vec::new(),
        }
    }

    /// The resource that an owner reference points into, and whether it is namespaced.
    pub(super) fn locate(&self, api_version: &str, name: &str) -> Option<(String, bool)> {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let mut custom = self.defined.values().flatten().map(Arc::as_ref).chain(self.learned.values());
        match custom.find(|kind| kind.name == name && kind.group == group) {
            Some(kind) => Some((kind.resource.clone(), kind.namespaced?)),
            None => (BUILTINS.iter().find(|it| it.2 == name && it.0 == group))
                .map(|&(_, plural, _, traits)| (resource(group, plural), traits & NAMESPACED != 0)),
        }
    }

    /// The kinds of a group version, or `None` if neither the table nor any CRD has spoken of the group.
    pub(super) fn kinds_in(&self, group: &str, version: &str) -> Option<Vec<Arc<Kind>>> {
        let builtin = BUILTINS.iter().filter(|it| it.0 == group).map(|it| it.1);
        let defined = self.defined.keys().filter_map(|name| name.split_once('.')).filter(|it| it.1 == group);
        let mut plurals: Vec<&str> = builtin.chain(defined.map(|it| it.0)).collect();
        if plurals.is_empty() {
            return None;
        }
        plurals.extend(self.learned.values().filter(|kind| kind.group == group).map(|kind| &*kind.plural));
        Some(plurals.into_iter().filter_map(|plural| self.find(group, version, plural).ok()).collect())
    }

    /// Takes note of what `object`, which is about to be stored, says about kinds.
    pub(super) fn learn(&mut self, kind: &Kind, object: &Value) -> Result<()> {
        if kind.resource == CRDS {
            let versions = self.versions_of(kind, object)?;
            self.learned.remove(object.name());
            self.defined.insert(object.name().to_owned(), versions);
        } else if kind.name.is_empty() {
            let (name, namespaced) = (object.text("kind").to_owned(), Some(!object.namespace().is_empty()));
            self.learned.insert(kind.resource.clone(), Kind { name, namespaced, ..kind.clone() });
        }
        Ok(())
    }

    pub(super) fn withdraw(&mut self, crd_name: &str) {
        self.defined.insert(crd_name.to_owned(), Vec::new());
    }

    /// The versions that `crd` serves.
    pub(super) fn versions_of(&self, crds: &Kind, crd: &Value) -> Result<Vec<Arc<Kind>>> {
        let spec = &crd["spec"];
        let (group, names) = (spec.text("group"), &spec["names"]);
        let mut causes = Vec::new();
        if crd.name() != format!("{}.{group}", names.text("plural")) {
            causes.push(Cause::invalid(
                "metadata.name",
                &crd.meta()["name"],
                r#"must be spec.names.plural+"."+spec.group"#,
            ));
        }
        if !group.contains('.') {
            causes.push(Cause::invalid(
                "spec.group",
                &spec["group"],
                "should be a domain with at least one dot",
            ));
        }
        if names.text("kind").is_empty() {
            causes.push(Cause::required("spec.names.kind"));
        }
        if !matches!(spec.text("scope"), "Namespaced" | "Cluster") {
            causes.push(Cause::invalid("spec.scope", &spec["scope"], "must be Cluster or Namespaced"));
        }
        if spec.items("versions").iter().filter(|version| version["storage"] == true).count() != 1 {
            causes.push(Cause::invalid(
                "spec.versions",
                "[..]",
                "must have exactly one version marked as storage version",
            ));
        }
        let mut kinds = Vec::new();
        for (index, version) in spec.items("versions").iter().enumerate().filter(|it| it.1["served"] == true)
        {
            let converted = spec["conversion"]["strategy"] == "Webhook" && version["storage"] != true;
            let field = |it: &Value| it.text("jsonPath").trim_start_matches('.').to_owned();
            match self.schemaless.with_body(&version["schema"]["openAPIV3Schema"]) {
                Ok(schema) => kinds.push(Arc::new(Kind {
                    api_version: api_version(group, version.text("name")),
                    name: names.text("kind").to_owned(),
                    namespaced: Some(spec["scope"] == "Namespaced"),
                    has_status: version["subresources"]["status"].is_object(),
                    origin: if converted { Origin::Converted } else { Origin::Registered },
                    schema: Arc::new(schema),
                    selectable: version.items("selectableFields").iter().map(field).collect(),
                    ..self.unregistered(group, names.text("plural"))
                })),
                Err(error) => causes.push(Cause::invalid(
                    format_args!("spec.versions[{index}].schema.openAPIV3Schema"),
                    "{..}",
                    error,
                )),
            }
        }
        Refusal::unless_valid(crds, crd, &causes).map(|()| kinds)
    }
}

fn resource(group: &str, plural: &str) -> String {
    if group.is_empty() { plural.to_owned() } else { [plural, ".", group].concat() }
}

pub(super) fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.to_owned() } else { [group, "/", version].concat() }
}

//! A request that either server can be sent.

use std::fmt;

use serde_json::Value;

pub const MERGE: &str = "application/merge-patch+json";
pub const JSON_PATCH: &str = "application/json-patch+json";
pub const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub const APPLY: &str = "application/apply-patch+yaml";

pub const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
pub const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// Its path, query and body may hold placeholders for what differs between the servers:
///
/// | Placeholder | Stands for |
/// |---|---|
/// | `<ns>` | the namespace of the run |
/// | `<uid Kind/name>`, `<version Kind/name>` | that object's, as last seen |
/// | `<stale Kind/name>` | its version before that |
/// | `<continue Kind>` | the token of the last page of that kind that had one |
#[derive(Clone, Debug)]
pub struct Step {
    pub method: &'static str,
    pub path: String,
    pub query: Vec<(&'static str, String)>,
    pub media: &'static str,
    pub accept: &'static str,
    pub body: String,
}

impl Step {
    pub fn new(method: &'static str, path: impl Into<String>) -> Self {
        let (media, accept) = ("application/json", "application/json");
        Self { method, path: path.into(), query: Vec::new(), media, accept, body: String::new() }
    }

    pub fn patch(path: impl Into<String>, media: &'static str, body: &Value) -> Self {
        Self { media, ..Self::new("PATCH", path).body(body) }
    }

    pub fn body(self, body: &Value) -> Self {
        Self { body: body.to_string(), ..self }
    }

    pub fn option(mut self, name: &'static str, value: impl fmt::Display) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    /// For the tally.
    pub fn verb(&self) -> &'static str {
        let is_collection = self.path.ends_with("/gadgets") || self.path.ends_with("/configmaps");
        match (self.method, self.media) {
            ("GET", _) if is_collection => "list",
            ("GET", _) => "get",
            ("POST", _) => "create",
            ("PUT", _) => "replace",
            ("DELETE", _) if is_collection => "delete all",
            ("DELETE", _) => "delete",
            (_, MERGE) => "merge patch",
            (_, JSON_PATCH) => "JSON patch",
            (_, STRATEGIC) => "strategic patch",
            (_, APPLY) => "apply",
            _ => "other patch",
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)?;
        self.query.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))?;
        let unusual = [self.media, self.accept].into_iter().filter(|&media| media != "application/json");
        write!(f, " {} {}", Vec::from_iter(unusual).join(" "), self.body)
    }
}

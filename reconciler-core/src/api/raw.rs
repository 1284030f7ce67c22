//! An object as the server sent it.

use std::{borrow::Cow, collections::BTreeMap, fmt, hash::Hash, ops::Range};

use kube::core::{Selector, SelectorExt};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, value::RawValue};
use smol_str::SmolStr;

use super::{
    Object, ObjectKey, Omissions, Version,
    compact::{Compact, Scanned, scan},
    managers::{Manager, Managers},
    tree,
};

/// Begins the key of each annotation by which an owner holds an object that it does not control.
pub(crate) const HOLD_PREFIX: &str = "genreconciler/held-by-";

/// Compact JSON without `managedFields`, beside the few fields that routing needs.
///
/// It keeps the fields that the Rust type does not know, and exists whether or not it fits that type.
pub(crate) struct RawObject {
    json: Compact,
    pub(crate) key: ObjectKey,
    uid: Excerpt,
    pub(crate) version: Version,
    pub(crate) generation: Option<i64>,
    pub(crate) deleting: bool,
    pub(crate) controller: Option<Box<Owner>>,
    /// Only where a controller owns the kind.
    managers: Option<Box<Managers>>,
}

/// An owner reference.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Owner {
    pub(crate) api_version: SmolStr,
    pub(crate) kind: SmolStr,
    pub(crate) name: SmolStr,
    pub(crate) uid: String,
    controller: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header<'a> {
    #[serde(borrow)]
    name: Text<'a>,
    #[serde(borrow)]
    namespace: Option<Text<'a>>,
    #[serde(borrow, default)]
    uid: Text<'a>,
    resource_version: Version,
    generation: Option<i64>,
    deletion_timestamp: Option<IgnoredAny>,
    owner_references: Option<Vec<Owner>>,
}

/// A string that is copied only if it has escapes. serde does not borrow a bare `Cow` inside another type.
#[derive(Default, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// A string of the metadata, which is not kept a second time unless the JSON spells it with escapes.
enum Excerpt {
    At(Range<u32>),
    Apart(Box<str>),
}

impl Excerpt {
    fn new(Text(text): Text<'_>, metadata: &str) -> Self {
        match text {
            Cow::Borrowed(text) => {
                let start = text.as_ptr().addr() - metadata.as_ptr().addr();
                Self::At(start as u32..(start + text.len()) as u32)
            }
            Cow::Owned(text) => Self::Apart(text.into()),
        }
    }

    fn of<'a>(&'a self, metadata: &'a str) -> &'a str {
        match self {
            Self::At(range) => &metadata[range.start as usize..range.end as usize],
            Self::Apart(text) => text,
        }
    }
}

type Texts = BTreeMap<String, String>;

/// A stored object does not fit its Rust type.
#[derive(Debug, thiserror::Error)]
#[error("{kind} {key} does not fit the Rust type: {problem}")]
pub(crate) struct DecodeError {
    kind: String,
    key: ObjectKey,
    problem: String,
}

impl RawObject {
    pub(crate) fn parse(json: impl AsRef<[u8]>) -> serde_json::Result<Self> {
        Self::new(scan(json.as_ref())?, false)
    }

    pub(crate) fn new(scanned: Scanned<'_>, keeps_managers: bool) -> serde_json::Result<Self> {
        let Scanned { json, managed_fields } = scanned;
        let header: Header<'_> = serde_json::from_str(json.metadata())?;
        let mut owners = header.owner_references.into_iter().flatten();
        Ok(Self {
            key: ObjectKey::new(header.namespace.as_ref().map(|text| &*text.0), &header.name.0),
            uid: Excerpt::new(header.uid, json.metadata()),
            version: header.resource_version,
            generation: header.generation,
            deleting: header.deletion_timestamp.is_some(),
            controller: owners.find(|owner| owner.controller == Some(true)).map(Box::new),
            managers: keeps_managers.then(|| Managers::new(managed_fields).map(Box::new)).transpose()?,
            json,
        })
    }

    pub(crate) fn uid(&self) -> &str {
        self.uid.of(self.json.metadata())
    }

    pub(crate) fn without(&self, omissions: &Omissions) -> serde_json::Result<Self> {
        Ok(Self { managers: self.managers.clone(), ..Self::parse(omissions.cut(&self.json.whole())?)? })
    }

    pub(crate) fn decode_as<T: DeserializeOwned>(&self, kind: &str) -> Result<T, DecodeError> {
        self.decode_text(&self.json.whole(), kind)
    }

    /// Decodes the object as if `status` were stored.
    pub(crate) fn decode_with_status<K: Object>(&self, status: &Value) -> Result<K, DecodeError> {
        self.decode_text(&self.json.with_status(&status.to_string()), &K::kind(&()))
    }

    fn decode_text<K: DeserializeOwned>(&self, json: &str, kind: &str) -> Result<K, DecodeError> {
        serde_json::from_str(json).map_err(|error| {
            // Tracking the path is slow, so it waits for a failure.
            let path =
                serde_path_to_error::deserialize::<_, K>(&mut serde_json::Deserializer::from_str(json))
                    .err()
                    .map_or_else(|| ".".to_owned(), |error| error.path().to_string());
            // serde quotes the offending value.
            let problem = if kind == "Secret" { format!("at {path}") } else { format!("at {path}: {error}") };
            DecodeError { kind: kind.into(), key: self.key.clone(), problem }
        })
    }

    pub(crate) fn to_value(&self) -> Value {
        tree::parse(&self.json.whole())
    }

    /// `Null` if there is none.
    pub(crate) fn status(&self) -> Value {
        tree::parse(self.status_text())
    }

    pub(crate) fn observed_generation(&self) -> Option<i64> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            observed_generation: Option<i64>,
        }
        serde_json::from_str::<Status>(self.status_text()).ok()?.observed_generation
    }

    pub(crate) fn has_status(&self) -> bool {
        self.json.status().is_some()
    }

    pub(crate) fn finalizers(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let names: Vec<Text<'_>> = self.json.finalizers().map(parse_metadata).unwrap_or_default();
        names.into_iter().map(|name| name.0)
    }

    pub(crate) fn matches(&self, selector: &Selector) -> bool {
        selector.selects_all() || selector.matches(&self.labels())
    }

    pub(crate) fn labels(&self) -> Texts {
        #[derive(Default, Deserialize)]
        struct Metadata {
            labels: Option<Texts>,
        }
        parse_metadata::<Metadata>(self.json.metadata()).labels.unwrap_or_default()
    }

    pub(crate) fn annotations(&self) -> Texts {
        #[derive(Default, Deserialize)]
        struct Metadata {
            annotations: Option<Texts>,
        }
        parse_metadata::<Metadata>(self.json.metadata()).annotations.unwrap_or_default()
    }

    /// The annotations whose key begins with [`HOLD_PREFIX`].
    pub(crate) fn holds(&self) -> Texts {
        // Few objects have any, so most are not parsed.
        let mut holds =
            if self.metadata_text().contains(HOLD_PREFIX) { self.annotations() } else { Texts::new() };
        holds.retain(|key, _| key.starts_with(HOLD_PREFIX));
        holds
    }

    pub(crate) fn knows_managers(&self) -> bool {
        self.managers.is_some()
    }

    pub(crate) fn managers(&self) -> &[Manager] {
        self.managers.as_deref().map_or(&[], Managers::all)
    }

    /// Whether the removal of its last finalizer leaves it in place for a while, as it does a Pod.
    pub(crate) fn has_grace_period(&self) -> bool {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            deletion_grace_period_seconds: Option<i64>,
        }
        parse_metadata::<Metadata>(self.json.metadata()).deletion_grace_period_seconds > Some(0)
    }

    /// On a kind without a generation, all that is neither metadata nor status counts as its spec.
    pub(crate) fn differs_in_spec(&self, other: &Self) -> bool {
        if self.generation.is_some() {
            return self.generation != other.generation;
        }
        self.body_text() != other.body_text()
    }

    /// Whether the labels, annotations, finalizers or owners differ.
    pub(crate) fn differs_in_authored_metadata(&self, other: &Self) -> bool {
        self.authored_metadata() != other.authored_metadata()
    }

    /// The text of all that its authors set: no status, and no metadata of the server's.
    pub(crate) fn authored(&self) -> impl Hash {
        (self.authored_metadata(), self.body_text())
    }

    fn authored_metadata(&self) -> [Option<&str>; 4] {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata<'a> {
            #[serde(borrow)]
            labels: Option<&'a RawValue>,
            annotations: Option<&'a RawValue>,
            finalizers: Option<&'a RawValue>,
            owner_references: Option<&'a RawValue>,
        }
        let it: Metadata<'_> = parse_metadata(self.json.metadata());
        [it.labels, it.annotations, it.finalizers, it.owner_references].map(|part| part.map(RawValue::get))
    }

    pub(crate) fn metadata(&self) -> Value {
        tree::parse(self.metadata_text())
    }

    pub(crate) fn metadata_text(&self) -> &str {
        self.json.metadata()
    }

    /// All that is neither a type's name, metadata nor status. A server spells the same body the same.
    pub(crate) fn body_text(&self) -> &str {
        self.json.body()
    }

    pub(crate) fn status_text(&self) -> &str {
        self.json.status().unwrap_or("null")
    }
}

/// The server validates metadata. Were it malformed all the same, `decode` would report it.
fn parse_metadata<'a, T: Default + Deserialize<'a>>(json: &'a str) -> T {
    serde_json::from_str(json).unwrap_or_default()
}

/// Leaves out the content, which may be a Secret's.
impl fmt::Debug for RawObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.key, self.version.as_str())
    }
}

#[cfg(test)]
impl RawObject {
    pub(crate) fn sample(name: &str, uid: &str, version: &str) -> std::sync::Arc<Self> {
        Self::from_metadata(
            &serde_json::json!({"name": name, "namespace": "ns", "uid": uid, "resourceVersion": version}),
        )
    }

    pub(crate) fn from_metadata(metadata: &Value) -> std::sync::Arc<Self> {
        Self::parse(serde_json::json!({"metadata": metadata}).to_string()).unwrap().into()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
    use serde_json::json;

    use super::*;

    #[test]
    fn drops_managed_fields_and_nothing_else() {
        let mut sent = json!({
            "metadata": {"managedFields": [{}], "name": "a", "resourceVersion": "1"},
            "spec": {"managedFields": "mine", "te\"xt": "{"},
            "status": {"unknown": 1},
        });
        let raw = RawObject::parse(sent.to_string()).unwrap();
        sent["metadata"].as_object_mut().unwrap().remove("managedFields");
        assert_eq!(raw.to_value(), sent);
        assert_eq!(raw.status(), json!({"unknown": 1}));
    }

    #[test]
    fn reads_names_with_escapes() {
        let metadata = r#"{"name":"a\u003cb","resourceVersion":"1","finalizers":["x\/y","z"]}"#;
        let raw = RawObject::parse(format!(r#"{{"metadata":{metadata}}}"#)).unwrap();
        assert_eq!(raw.key.name(), "a<b");
        assert_eq!(Vec::from_iter(raw.finalizers()), ["x/y", "z"]);
    }

    #[test]
    fn finds_the_uid_however_it_is_spelled() {
        for (member, uid) in [(r#""uid":"é-1","#, "é-1"), (r#""uid":"a\u003cb","#, "a<b"), ("", "")] {
            let text = format!(r#"{{"metadata":{{"name":"ü",{member}"resourceVersion":"1"}}}}"#);
            assert_eq!(RawObject::parse(text).unwrap().uid(), uid);
        }
    }

    #[test]
    fn decodes_with_another_status() {
        for text in [r#""status":{"replicas":1},"#, ""] {
            let text = format!(r#"{{{text}"metadata":{{"name":"a","resourceVersion":"1"}}}}"#);
            let raw = RawObject::parse(&text).unwrap();
            let decoded: Deployment = raw.decode_with_status(&json!({"replicas": 2})).unwrap();
            assert_eq!(decoded.status.unwrap().replicas, Some(2));
        }
    }

    #[test]
    fn a_misfit_names_the_field_but_never_a_secret_value() {
        let text = json!({
            "metadata": {"name": "a", "resourceVersion": "1"},
            "spec": {"replicas": "many"},
            "data": "hunter2",
        });
        let raw = RawObject::parse(text.to_string()).unwrap();
        let message = raw.decode_as::<Deployment>("Deployment").unwrap_err().to_string();
        assert!(message.contains("spec.replicas") && message.contains("many"), "{message}");
        let message = raw.decode_as::<Secret>("Secret").unwrap_err().to_string();
        assert!(message.contains("data") && !message.contains("hunter2"), "{message}");
    }
}

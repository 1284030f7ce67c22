//! The manifest of a child, and whether applying it would change anything.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{name::digest, quantity::respelled};
use crate::api::{
    Kind, ObjectKey, RawObject,
    merge::{contains, drop_nulls},
};

/// Holds a digest of the names, never the values, of the fields that were applied. It changes when a
/// field is dropped from the manifest, which comparing values would miss.
const FIELDS_ANNOTATION: &str = "genreconciler/applied-fields";

/// The metadata that is the author's to set.
const AUTHORED: [&str; 4] = ["labels", "annotations", "finalizers", "ownerReferences"];

/// `child` as it is sent: under `key`, controlled by `owner`, and without what the server sets.
pub(super) fn manifest(
    mut child: Value,
    kind: &Kind,
    key: &ObjectKey,
    owner_kind: &Kind,
    owner: &RawObject,
) -> Value {
    let given = child["metadata"].take();
    let mut metadata = Value::from_iter(AUTHORED.map(|field| (field, given[field].clone())));
    metadata["name"] = key.name().into();
    metadata["namespace"] = key.namespace().into();
    let others =
        given["ownerReferences"].as_array().into_iter().flatten().filter(|other| other["uid"] != *owner.uid);
    let controller = json!({
        "apiVersion": owner_kind.resource.api_version,
        "kind": owner_kind.name(),
        "name": owner.key.name(),
        "uid": owner.uid,
        "controller": true,
        "blockOwnerDeletion": true,
    });
    metadata["ownerReferences"] = others.cloned().chain([controller]).collect();
    child["metadata"] = metadata;
    child["apiVersion"] = kind.resource.api_version.as_str().into();
    child["kind"] = kind.name().into();
    child["status"] = Value::Null;
    drop_nulls(&mut child);
    if child["apiVersion"] == "v1" && child["kind"] == "Secret" {
        fold_string_data(&mut child);
    }
    child
}

/// The server does the same, but then nobody owns the entries in `data`, and a dropped one stays.
fn fold_string_data(secret: &mut Value) {
    let Some(Value::Object(texts)) = secret.as_object_mut().and_then(|secret| secret.remove("stringData"))
    else {
        return;
    };
    for (name, text) in texts {
        secret["data"][name] = json!(ByteString(text.as_str().unwrap_or_default().into()));
    }
}

/// Whether the object was a child once, and has lost its owner reference since.
pub(super) fn was_applied(object: &RawObject) -> bool {
    object.annotations().contains_key(FIELDS_ANNOTATION)
}

pub(super) fn note_fields(manifest: &mut Value) {
    fn outline(value: &Value) -> Value {
        match value {
            Value::Object(fields) => {
                fields.iter().map(|(name, value)| (name.clone(), outline(value))).collect()
            }
            Value::Array(items) => items.iter().map(outline).collect(),
            _ => Value::Null,
        }
    }
    manifest["metadata"]["annotations"][FIELDS_ANNOTATION] = "".into();
    let mut fields = outline(manifest);
    // Their values say which entries of these two sets are ours.
    fields["metadata"]["finalizers"] = manifest["metadata"]["finalizers"].clone();
    fields["metadata"]["ownerReferences"] = manifest["metadata"]["ownerReferences"].clone();
    fields.sort_all_objects();
    manifest["metadata"]["annotations"][FIELDS_ANNOTATION] = digest(&fields.to_string()).into();
}

/// A manifest and the child that is known to result from it.
///
/// The server rewrites some values, such as quantities, so that a child never equals its manifest. And
/// in an atomic map, such as a Service's selector, a further entry is drift. Remembering covers both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    manifest: u64,
    result: u64,
}

impl Receipt {
    pub(super) fn new(manifest: &Value, child: &Value) -> Self {
        Self { manifest: hash(manifest), result: hash(&body(child).collect::<Vec<_>>()) }
    }
}

pub(super) fn is_applied(manifest: &Value, child: &Value, receipt: Option<Receipt>) -> bool {
    has_metadata(manifest, child)
        && match receipt {
            Some(receipt) => receipt == Receipt::new(manifest, child),
            None => {
                let [manifest, child] = respelled(manifest, child);
                body(&manifest).all(|(name, value)| contains(&child[name], value))
            }
        }
}

/// Others add entries to each of these fields, and that is no drift.
fn has_metadata(manifest: &Value, child: &Value) -> bool {
    AUTHORED.iter().all(|field| match (&child["metadata"][field], &manifest["metadata"][field]) {
        (Value::Array(all), Value::Array(ours)) => {
            ours.iter().all(|ours| all.iter().any(|one| contains(one, ours)))
        }
        (all, ours) => ours.is_null() || contains(all, ours),
    })
}

fn body(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields.filter(|(name, _)| !["apiVersion", "kind", "metadata", "status"].contains(&name.as_str()))
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noted(spec: &Value) -> Value {
        let mut manifest = json!({"metadata": {"name": "a"}, "spec": spec});
        note_fields(&mut manifest);
        manifest
    }

    fn stored(manifest: &Value, spec: &Value) -> Value {
        json!({"metadata": manifest["metadata"], "spec": spec, "status": {"ready": 1}})
    }

    #[test]
    fn defaults_are_no_change_but_a_dropped_field_is() {
        let manifest = noted(&json!({"a": 1, "b": 2}));
        let child = stored(&manifest, &json!({"a": 1, "b": 2, "defaulted": 3}));
        assert!(is_applied(&manifest, &child, None));
        assert!(!is_applied(&noted(&json!({"a": 1})), &child, None));
        assert!(!is_applied(&noted(&json!({"a": 1, "b": 9})), &child, None));
    }

    #[test]
    fn a_receipt_sees_through_rewritten_values_and_notices_further_entries() {
        let manifest = noted(&json!({"cpu": "0.5"}));
        let child = stored(&manifest, &json!({"cpu": "500m"}));
        let receipt = Some(Receipt::new(&manifest, &child));
        assert!(!is_applied(&manifest, &child, None));
        assert!(is_applied(&manifest, &child, receipt));
        assert!(!is_applied(&manifest, &stored(&manifest, &json!({"cpu": "500m", "more": 1})), receipt));
    }

    #[test]
    fn the_annotation_tells_nothing_of_the_values() {
        assert_eq!(
            noted(&json!({"password": "a"}))["metadata"],
            noted(&json!({"password": "b"}))["metadata"]
        );
    }
}

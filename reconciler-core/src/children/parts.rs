//! The parts of an object that its author sets.

use k8s_openapi::ByteString;
use serde_json::{Map, Value, json};

/// The metadata that is the author's to set.
pub(super) const AUTHORED: [&str; 4] = ["labels", "annotations", "finalizers", "ownerReferences"];

/// All that is neither a type's name, metadata nor status.
pub(super) fn body(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let fields = object.as_object().into_iter().flatten();
    fields.filter(|(name, _)| is_in_body(name))
}

pub(super) fn into_body(object: Value) -> impl Iterator<Item = (String, Value)> {
    let fields = if let Value::Object(fields) = object { fields } else { Map::new() };
    fields.into_iter().filter(|(name, _)| is_in_body(name))
}

fn is_in_body(name: &str) -> bool {
    !["apiVersion", "kind", "metadata", "status"].contains(&name)
}

/// The server does the same, but then nobody owns the entries in `data`, and a dropped one stays.
pub(super) fn fold_string_data(secret: &mut Value) {
    let Some(Value::Object(texts)) = secret.as_object_mut().and_then(|secret| secret.remove("stringData"))
    else {
        return;
    };
    for (name, text) in texts {
        secret["data"][name] = json!(ByteString(text.as_str().unwrap_or_default().into()));
    }
}

//! A digest of what a workload mounts.

use serde_json::Value;

use super::{
    name::digest,
    parts::{fold_string_data, into_body},
};
use crate::api::Object;

/// 32 hexadecimal digits that change when the content of one of `objects` does, such as a Secret's `data`.
///
/// Put it into an annotation of a Pod template, and the workload rolls with what it mounts. It is the same in every
/// process and release, and whatever the metadata and status. Whoever can read it can test guesses of the content.
///
/// ```
/// # use {k8s_openapi::api::core::v1::ConfigMap, reconciler_core::content_digest};
/// let mut settings = ConfigMap { data: Some([("a".into(), "1".into())].into()), ..Default::default() };
/// let before = content_digest([&settings])?;
/// settings.metadata.labels = Some([("team".into(), "blue".into())].into());
/// assert_eq!(content_digest([&settings])?, before);
/// # Ok::<(), serde_json::Error>(())
/// ```
///
/// # Errors
///
/// If an object cannot be serialized.
pub fn content_digest<'a, T: Object>(objects: impl IntoIterator<Item = &'a T>) -> serde_json::Result<String> {
    let contents = objects.into_iter().map(|object| serde_json::to_value(object).map(content));
    let mut contents: Value = contents.collect::<Result<_, _>>()?;
    contents.sort_all_objects();
    Ok(digest(&contents.to_string()))
}

fn content(mut object: Value) -> Value {
    let is_mounted =
        object["apiVersion"] == "v1" && (object["kind"] == "Secret" || object["kind"] == "ConfigMap");
    if is_mounted {
        fold_string_data(&mut object);
    }
    let counts = |(name, value): &(String, Value)| {
        let is_empty = value.is_null() || value.as_object().is_some_and(serde_json::Map::is_empty);
        !is_empty && (!is_mounted || ["data", "binaryData"].contains(&name.as_str()))
    };
    into_body(object).filter(counts).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use serde_json::json;

    use super::*;

    fn of(secret: Value) -> String {
        content_digest([&serde_json::from_value::<Secret>(secret).unwrap()]).unwrap()
    }

    #[test]
    fn a_secret_has_one_digest_as_it_is_written_and_as_it_is_stored() {
        let stored = of(json!({"metadata": {"uid": "u"}, "type": "Opaque", "data": {"a": "MQ=="}}));
        assert_eq!(stored, digest(r#"[{"data":{"a":"MQ=="}}]"#));
        assert_eq!(of(json!({"stringData": {"a": "1"}})), stored);
        assert_ne!(of(json!({"stringData": {"a": "2"}})), stored);
        assert_eq!(of(json!({"data": {}})), of(json!({})));
    }
}

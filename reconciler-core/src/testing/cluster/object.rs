//! Reads and edits an object held as JSON, whatever its shape.

use serde_json::{Map, Value};

/// Absent text reads as empty and an absent list as having no items, as in the API server.
pub(super) trait Object {
    fn text(&self, field: &str) -> &str;
    fn items(&self, field: &str) -> &[Value];
    /// Does nothing to a value that is not a map.
    fn set(&mut self, field: &str, value: impl Into<Value>);
    fn unset(&mut self, field: &str) -> Option<Value>;
    fn meta(&self) -> &Value;
    /// The map in `field`, which replaces anything else there.
    fn map_mut(&mut self, field: &str) -> &mut Value;

    fn meta_mut(&mut self) -> &mut Value {
        self.map_mut("metadata")
    }

    /// Makes `field` what it is in `other`, absent included.
    fn copy_from(&mut self, other: &Value, field: &str) {
        match other.get(field) {
            Some(value) => self.set(field, value.clone()),
            None => drop(self.unset(field)),
        }
    }

    /// An empty list is stored as an absent one.
    fn set_items(&mut self, field: &str, items: Vec<Value>) {
        if items.is_empty() { drop(self.unset(field)) } else { self.set(field, items) }
    }

    fn name(&self) -> &str {
        self.meta().text("name")
    }

    fn namespace(&self) -> &str {
        self.meta().text("namespace")
    }

    fn uid(&self) -> &str {
        self.meta().text("uid")
    }

    fn finalizers(&self) -> &[Value] {
        self.meta().items("finalizers")
    }

    fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == name)
    }

    fn owners(&self) -> &[Value] {
        self.meta().items("ownerReferences")
    }

    fn is_deleting(&self) -> bool {
        self.meta().get("deletionTimestamp").is_some()
    }

    fn bump_generation(&mut self) {
        if let Some(generation) = self.meta()["generation"].as_i64() {
            self.meta_mut().set("generation", generation.saturating_add(1));
        }
    }
}

impl Object for Value {
    fn text(&self, field: &str) -> &str {
        self[field].as_str().unwrap_or_default()
    }

    fn items(&self, field: &str) -> &[Value] {
        self[field].as_array().map_or(&[], Vec::as_slice)
    }

    fn set(&mut self, field: &str, value: impl Into<Value>) {
        if let Value::Object(map) = self {
            map.insert(field.to_owned(), value.into());
        }
    }

    fn unset(&mut self, field: &str) -> Option<Value> {
        self.as_object_mut()?.remove(field)
    }

    fn meta(&self) -> &Value {
        &self["metadata"]
    }

    fn map_mut(&mut self, field: &str) -> &mut Value {
        if !self.is_object() {
            *self = Value::Object(Map::new());
        }
        if !self[field].is_object() {
            self.set(field, Map::new());
        }
        &mut self[field]
    }
}

/// The entries of a map; none for any other value.
pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Whether `value` is null, or a string, list or map with nothing in it.
pub(super) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Whether two maps are equal apart from the fields in `ignored`.
pub(super) fn equal_except(a: &Value, b: &Value, ignored: &[&str]) -> bool {
    let counts = |(field, _): &(&String, &Value)| !ignored.contains(&field.as_str());
    entries(a).filter(counts).count() == entries(b).filter(counts).count()
        && entries(a).filter(counts).all(|(field, value)| b.get(field) == Some(value))
}

/// Removes every field that is null, at any depth.
pub(super) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => map.retain(|_, value| {
            drop_nulls(value);
            !value.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

//! What a version's schema can hold. A schema of `Null` holds anything.

use serde_json::Value;

use super::moves::Step;

/// What every object has, whatever its schema says.
pub(crate) const ENVELOPE: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// `None` if the server would prune this member.
fn member<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    let is_open = !schema.is_object()
        || schema["x-kubernetes-preserve-unknown-fields"] == true
        || (schema["x-kubernetes-embedded-resource"] == true && ENVELOPE.contains(&name));
    schema["properties"].get(name).or(schema.get("additionalProperties")).or(is_open.then_some(&Value::Null))
}

pub(super) fn fields(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

pub(super) fn at<'a>(schema: &'a Value, path: &[Step]) -> Option<&'a Value> {
    path.iter().try_fold(schema, |schema, step| match step {
        Step::Field(name) => member(schema, name),
        Step::Each => schema.get("items").or_else(|| member(schema, "")),
    })
}

/// Removes what the server would from a whole object.
pub(super) fn prune(object: &mut Value, schema: &Value) {
    if let Value::Object(members) = object {
        members.retain(|name, value| ENVELOPE.contains(&name.as_str()) || keeps(schema, name, value));
    }
}

fn keeps(parent: &Value, name: &str, value: &mut Value) -> bool {
    let is_metadata = name == "metadata" && parent["x-kubernetes-embedded-resource"] == true;
    is_metadata || member(parent, name).map(|schema| prune_inner(value, schema)).is_some()
}

fn prune_inner(value: &mut Value, schema: &Value) {
    match value {
        _ if !schema.is_object() => {}
        Value::Object(members) => members.retain(|name, value| keeps(schema, name, value)),
        Value::Array(items) => items.iter_mut().for_each(|item| prune_inner(item, &schema["items"])),
        _ => {}
    }
}

/// The path of the first field that `from` declares, and that `to` would prune or has with another type.
pub(crate) fn first_unheld(from: &Value, to: &Value) -> Option<String> {
    first_unheld_within(from, to).map(|path| path.trim_start_matches('.').to_owned())
}

fn first_unheld_within(from: &Value, to: &Value) -> Option<String> {
    if !from.is_object() || !to.is_object() {
        return None;
    }
    if from["type"].is_string() && to["type"].is_string() && from["type"] != to["type"] {
        return Some(String::new());
    }
    if member(from, "").is_some() && member(to, "").is_none() {
        return Some("[]".into());
    }
    let in_field = fields(from).find_map(|(name, field)| {
        let inner =
            member(to, name).map_or(Some(String::new()), |theirs| first_unheld_within(field, theirs))?;
        Some(format!(".{name}{inner}"))
    });
    let in_each = |keyword| Some(format!("[]{}", first_unheld_within(&from[keyword], &to[keyword])?));
    in_field.or_else(|| ["items", "additionalProperties"].into_iter().find_map(in_each))
}

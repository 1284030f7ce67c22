//! Merge, JSON and strategic merge patches.

use std::collections::BTreeMap;

use serde_json::{Value, json, value::RawValue};

use super::{
    admission,
    object::{Object, entries},
    refusal::{Refusal, Result},
    reply::Reply,
    request::{Call, MAX_BODY_BYTES},
    server::{Part, Server, Target},
    wire::{self, MAX_DEPTH},
};

const MERGE: &str = "application/merge-patch+json";
const JSON: &str = "application/json-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

const MAX_OPERATIONS: usize = 10_000;

impl Server {
    pub(super) fn patch(
        &mut self,
        target: &Target,
        call: &Call,
        warnings: &mut Vec<String>,
    ) -> Result<Reply> {
        let edit: &dyn Fn(&mut Value, Value) -> Result<()> = match call.content_type {
            APPLY => return self.apply(target, call, warnings),
            MERGE => &merge_patch,
            JSON => &|object, patch| json_patch(object, patch, call.body),
            STRATEGIC if target.kind.is_builtin() => &strategic_patch,
            _ => return Err(Refusal::unsupported_media_type(&[JSON, MERGE, APPLY].join(", "))),
        };
        call.check_write_options()?;
        if !call.option("force").is_empty() {
            return Err(Refusal::unprocessable("force: Forbidden: may not be specified for non-apply patch"));
        }
        let old = self.get(target)?;
        let (patch, mut value) = (call.json()?, old.value_as(&target.kind));
        let reaches_managers = |step: &Value| step.text("path").starts_with("/metadata/managedFields");
        if patch.as_array().is_some_and(|steps| steps.iter().any(reaches_managers)) {
            value.meta_mut().set("managedFields", json!(old.managers));
        }
        edit(&mut value, patch)?;
        admission::decode(&target.kind, call, &mut value, warnings, Refusal::undecodable_patch)?;
        if target.part == Part::Status && value["apiVersion"] != target.kind.api_version {
            return Err(Refusal::unimplemented("a patch of the status that changes apiVersion"));
        }
        admission::place(target, &mut value)?;
        let draft = self.draft(target, call, Some(&old), value);
        self.update(target, call, &old, draft, warnings)
    }
}

fn as_map(patch: Value) -> Result<Value> {
    if patch.is_object() { Ok(patch) } else { Err(Refusal::bad_request("the patch is not a JSON object")) }
}

fn merge_patch(object: &mut Value, patch: Value) -> Result<()> {
    json_patch::merge(object, &as_map(patch)?);
    Ok(())
}

fn json_patch(object: &mut Value, patch: Value, body: &[u8]) -> Result<()> {
    let steps = match patch {
        Value::Array(steps) if steps.iter().all(Value::is_object) => steps,
        _ => return Err(Refusal::bad_request("a JSON patch is a list of operations")),
    };
    if steps.len() > MAX_OPERATIONS {
        return Err(Refusal::too_large(format_args!(
            "a JSON patch may have at most {MAX_OPERATIONS} operations"
        )));
    }
    let mut copied = 0;
    let spelled: Vec<BTreeMap<String, &RawValue>> =
        serde_json::from_slice(body).map_err(Refusal::bad_request)?;
    for (mut step, spelled) in steps.into_iter().zip(spelled) {
        adapt(object, &mut step);
        if step["op"] == "test" {
            test(object, step.text("path"), spelled.get("value").copied())?;
            continue;
        }
        let source = step.get("from").and_then(|from| object.pointer(from.as_str()?));
        if step["op"] == "copy" {
            copied += source.map_or(0, |value| value.to_string().len());
        }
        let reach = step.text("path").matches('/').count() + depth(source.unwrap_or(&step["value"]));
        if copied > MAX_BODY_BYTES || reach > MAX_DEPTH {
            return Err(Refusal::unprocessable("the patch makes the object too large or too deep"));
        }
        let step = serde_json::from_value(step).map_err(|_| Refusal::patch_failed())?;
        json_patch::patch_unsafe(object, &[step]).map_err(|_| Refusal::patch_failed())?;
    }
    Ok(())
}

fn test(object: &Value, path: &str, expected: Option<&RawValue>) -> Result<()> {
    let found = object.pointer(path).or_else(|| is_missing_field(object, path).then_some(&Value::Null));
    let found = found.ok_or_else(Refusal::patch_failed)?;
    let passes = match expected {
        Some(expected) => is_spelled(found, expected)?,
        None if found.is_null() => return Err(untestable("has no value")),
        None => false,
    };
    if passes { Ok(()) } else { Err(Refusal::patch_failed()) }
}

/// Maps and lists are compared part by part, and anything else byte by byte.
fn is_spelled(value: &Value, expected: &RawValue) -> Result<bool> {
    let first_difference = |result: &Result<bool>| !matches!(result, Ok(true));
    match value {
        Value::Object(map) => match serde_json::from_str::<BTreeMap<String, &RawValue>>(expected.get()) {
            Ok(expected) if expected.len() == map.len() => (expected.iter())
                .map(|(field, expected)| map.get(field).map_or(Ok(false), |it| is_spelled(it, expected)))
                .find(first_difference)
                .unwrap_or(Ok(true)),
            _ => Ok(false),
        },
        Value::Array(items) => match serde_json::from_str::<Vec<Option<&RawValue>>>(expected.get()) {
            Ok(expected) if expected.len() == items.len() => (items.iter().zip(expected))
                .map(|pair| match pair {
                    (Value::Null, _) | (_, None) => Err(untestable("compares a null in a list")),
                    (item, Some(expected)) => is_spelled(item, expected),
                })
                .find(first_difference)
                .unwrap_or(Ok(true)),
            _ => Ok(false),
        },
        _ => Ok(wire::encode(value) == expected.get().as_bytes()),
    }
}

fn untestable(why: &str) -> Refusal {
    Refusal::unclassified(format_args!("a real server drops the connection on a JSON patch test that {why}"))
}

/// Rewrites what a real server allows beyond RFC 6902: an index may count from the end, and a missing field reads as null.
fn adapt(object: &Value, step: &mut Value) {
    if step["op"] == "copy" && is_missing_field(object, step.text("from")) {
        *step = json!({ "op": "add", "path": step["path"], "value": null });
    }
    if step["op"] == "replace" && is_missing_field(object, step.text("path")) {
        step.set("op", "add");
    }
    let inserts = matches!(step.text("op"), "add" | "copy" | "move");
    let from_the_start = step.text("path").rsplit_once("/-").and_then(|(list, back)| {
        let places = object.pointer(list)?.as_array()?.len() + usize::from(inserts);
        Some(format!("{list}/{}", places.checked_sub(back.parse().ok()?)?))
    });
    if let Some(path) = from_the_start {
        step.set("path", path);
    }
}

fn is_missing_field(object: &Value, path: &str) -> bool {
    let parent = path.rsplit_once('/').and_then(|(parent, _)| object.pointer(parent));
    parent.is_some_and(Value::is_object) && object.pointer(path).is_none()
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// A merge patch, but for lists. How those merge is in the kind's Go type, so only the two in metadata are known.
fn strategic_patch(object: &mut Value, patch: Value) -> Result<()> {
    let mut patch = as_map(patch)?;
    if let Some(directive) = find_directive(&patch) {
        return Err(Refusal::unimplemented(format_args!("the strategic merge directive {directive}")));
    }
    let mut merged = Vec::new();
    for field in ["finalizers", "ownerReferences"] {
        if patch.meta()[field].is_array() {
            merged.push((field, merge_items(object.meta().items(field), patch.meta().items(field))));
            patch.meta_mut().unset(field);
        }
    }
    if let Some(field) = find_lists_to_merge(object, &patch) {
        return Err(Refusal::unimplemented(format_args!("a strategic merge into the list {field}")));
    }
    json_patch::merge(object, &patch);
    for (field, items) in merged {
        object.meta_mut().set(field, items);
    }
    Ok(())
}

fn find_directive(patch: &Value) -> Option<&str> {
    match patch {
        Value::Array(items) => items.iter().find_map(find_directive),
        _ => entries(patch).find_map(|(field, value)| {
            if field.starts_with('$') { Some(field.as_str()) } else { find_directive(value) }
        }),
    }
}

fn find_lists_to_merge<'a>(object: &Value, patch: &'a Value) -> Option<&'a str> {
    entries(patch).find_map(|(field, value)| match (object.get(field)?, value) {
        (Value::Array(_), Value::Array(_)) => Some(field.as_str()),
        (present, _) => find_lists_to_merge(present, value),
    })
}

/// The patch's items keep their order. Each other item goes before the first of them that it came before.
fn merge_items(present: &[Value], patch: &[Value]) -> Vec<Value> {
    let same = |a: &Value, b: &Value| a.get("uid").unwrap_or(a) == b.get("uid").unwrap_or(b);
    let mut others =
        present.iter().enumerate().filter(|(_, item)| !patch.iter().any(|it| same(it, item))).peekable();
    let mut merged = Vec::new();
    for item in patch {
        let mut result = Value::Null;
        if let Some(position) = present.iter().position(|it| same(it, item)) {
            while let Some((_, other)) = others.next_if(|(index, _)| *index < position) {
                merged.push(other.clone());
            }
            result.clone_from(&present[position]);
        }
        json_patch::merge(&mut result, item);
        if !merged.iter().any(|it| same(it, item)) {
            merged.push(result);
        }
    }
    merged.extend(others.map(|(_, other)| other.clone()));
    merged
}

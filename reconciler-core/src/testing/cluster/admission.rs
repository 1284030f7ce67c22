//! Brings an incoming object into the form in which it is stored.

use k8s_openapi::ByteString;
use serde_json::{Map, Value, json};

use super::{
    catalog::{CRDS, Kind, NAMESPACES},
    object::{Object, drop_nulls, entries, is_blank},
    refusal::{Refusal, Result},
    request::Call,
    schema::{At, Nulls},
    server::Target,
};

/// The object in the body of a create or a replace.
pub(super) fn receive(target: &Target, call: &Call, warnings: &mut Vec<String>) -> Result<Value> {
    call.check_write_options()?;
    let mut object = call.document()?;
    decode(&target.kind, call, &mut object, warnings, Refusal::bad_request)?;
    if object.text("apiVersion") != target.kind.api_version {
        return Err(Refusal::bad_request(format_args!(
            "the API version in the data ({}) does not match the expected API version ({})",
            object.text("apiVersion"),
            target.kind.api_version
        )));
    }
    place(target, &mut object)?;
    Ok(object)
}

/// Checks the types in the envelope, prunes and defaults. `refuse` words a failure, since its code depends on the verb.
pub(super) fn decode(
    kind: &Kind,
    call: &Call,
    object: &mut Value,
    warnings: &mut Vec<String>,
    refuse: fn(String) -> Refusal,
) -> Result<()> {
    if !object.is_object() {
        return Err(refuse("the document is not an object".to_owned()));
    }
    if kind.is_builtin() {
        for (field, implied) in [("apiVersion", &kind.api_version), ("kind", &kind.name)] {
            if is_blank(&object[field]) {
                object.set(field, implied.as_str());
            }
        }
    }
    if object.text("kind").is_empty() {
        return Err(refuse("Object 'Kind' is missing".to_owned()));
    }
    let metadata = kind.schema.field("metadata");
    if let Some(problem) =
        metadata.and_then(|it| it.find_mistyped(object.meta(), At::Field(&At::Root, "metadata")))
    {
        return Err(refuse(problem));
    }
    let complaints =
        normalize(kind, object, Nulls::Prune).into_iter().map(|path| format!("unknown field {path:?}"));
    match call.option("fieldValidation") {
        "Ignore" => {}
        "Strict" if complaints.len() == 0 => {}
        "Strict" => {
            return Err(refuse(format!(
                "strict decoding error: {}",
                complaints.collect::<Vec<_>>().join(", ")
            )));
        }
        _ => warnings.extend(complaints),
    }
    Ok(())
}

/// Prunes, defaults and drops what is empty, as storage would. Returns the paths of the unknown fields.
pub(super) fn normalize(kind: &Kind, object: &mut Value, nulls: Nulls) -> Vec<String> {
    for field in ["labels", "annotations"] {
        read_nulls_as_empty_text(object.meta_mut().get_mut(field));
    }
    if kind.resource == "configmaps" {
        read_nulls_as_empty_text(object.get_mut("data"));
    }
    let mut unknown = Vec::new();
    kind.schema.conform(object, At::Root, nulls, &mut unknown);
    if let Value::Object(meta) = object.meta_mut() {
        meta.retain(|_, value| !is_blank(value));
    }
    if kind.is_builtin() {
        drop_nulls(object);
    }
    if matches!(kind.resource.as_str(), "configmaps" | "secrets") {
        for field in ["data", "binaryData"] {
            if is_blank(&object[field]) {
                object.unset(field);
            }
        }
    }
    unknown
}

fn read_nulls_as_empty_text(map: Option<&mut Value>) {
    let values = map.and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut);
    values.filter(|value| value.is_null()).for_each(|value| *value = Value::from(""));
}

/// Checks that `object` is the one that the URL names, and gives it the URL's namespace.
pub(super) fn place(target: &Target, object: &mut Value) -> Result<()> {
    let kind = &target.kind;
    if kind.is_builtin() && object.text("kind") != kind.name {
        return Err(Refusal::bad_request(format_args!(
            "{} cannot be handled as a {}",
            object.text("kind"),
            kind.name
        )));
    }
    if target.namespace.is_empty() {
        object.meta_mut().unset("namespace");
    } else if object.namespace().is_empty() {
        object.meta_mut().set("namespace", target.namespace);
    } else if object.namespace() != target.namespace {
        let message = "the namespace of the provided object does not match the namespace sent on the request";
        return Err(Refusal::bad_request(message));
    }
    if !target.name.is_empty() && object.name() != target.name {
        return Err(Refusal::bad_request(format_args!(
            "the name of the object ({}) does not match the name on the URL ({})",
            object.name(),
            target.name
        )));
    }
    Ok(())
}

/// Fills in what the server itself writes into the few kinds that it understands.
pub(super) fn complete(resource: &str, object: &mut Value) {
    match resource {
        NAMESPACES => {
            let name = object.name().to_owned();
            let phase = if object.is_deleting() { "Terminating" } else { "Active" };
            object.meta_mut().map_mut("labels").set("kubernetes.io/metadata.name", name);
            object.map_mut("status").set("phase", phase);
        }
        CRDS => {
            let since = object.meta()["creationTimestamp"].clone();
            let holds = |what, reason| json!({ "type": what, "status": "True", "reason": reason, "lastTransitionTime": since });
            let mut versions = object["status"].items("storedVersions").to_vec();
            let storage = object["spec"].items("versions").iter().find(|version| version["storage"] == true);
            versions
                .extend(storage.map(|version| version["name"].clone()).filter(|it| !versions.contains(it)));
            let status = json!({
                "acceptedNames": object["spec"]["names"],
                "conditions": [holds("NamesAccepted", "NoConflicts"), holds("Established", "InitialNamesAccepted")],
                "storedVersions": versions,
            });
            object.set("status", status);
        }
        "secrets" => {
            for (key, text) in entries(&object.unset("stringData").unwrap_or_default()) {
                object.map_mut("data").set(key, json!(ByteString(text.as_str().unwrap_or_default().into())));
            }
        }
        _ => {}
    }
}

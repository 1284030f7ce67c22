//! What makes an object invalid: its metadata, its CRD's schema, or the limits on an Event.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    catalog::{Kind, NAMESPACES, Origin, RBAC},
    delete::{FOREGROUND, ORPHAN},
    fields::Shape,
    names::{is_dns_label, is_dns_subdomain, is_label_value, is_path_segment, is_qualified_name},
    object::{Object, entries, is_blank},
    refusal::{Cause, Refusal, Result},
    schema::{At, ListType, Schema},
};

const MAX_ANNOTATION_BYTES: usize = 256 * 1024;
const QUALIFIED_NAME: &str =
    "must be a name of at most 63 letters, digits, '-', '_' or '.', after an optional DNS subdomain and '/'";

/// Checks `new`, which replaces `old` if there is one.
pub(super) fn validate(
    kind: &Kind,
    new: &Value,
    old: Option<&Value>,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let mut causes = Vec::new();
    if !kind.name.is_empty() && new.text("kind") != kind.name {
        causes.push(Cause::invalid("kind", &new["kind"], format_args!("must be {}", kind.name)));
    }
    if old.is_some_and(|old| old["apiVersion"] != new["apiVersion"]) {
        causes.push(Cause::invalid(
            "apiVersion",
            &new["apiVersion"],
            format_args!("must be {}", kind.api_version),
        ));
    }
    match old {
        Some(old) => check_transition(new, old, &mut causes),
        None => check_name(kind, new, &mut causes),
    }
    let changed = |field| new.meta().get(field) != old.and_then(|old| old.meta().get(field));
    if changed("labels") || changed("annotations") {
        check_labels_and_annotations(new.meta(), &mut causes);
    }
    if changed("ownerReferences") {
        check_owners(new.owners(), &mut causes);
    }
    if changed("finalizers") {
        check_finalizers(kind, new, &mut causes);
    }
    if kind.origin == Origin::Registered {
        check_value(&kind.schema, new, old, At::Root, &mut causes);
    }
    if kind.resource == "events.events.k8s.io" {
        check_event(new, old, &mut causes)?;
    }
    Refusal::unless_valid(kind, new, &causes)?;

    let added = new.finalizers().iter().filter(|it| old.is_none_or(|old| !old.finalizers().contains(it)));
    let bare: BTreeSet<_> = added.filter_map(Value::as_str).filter(|name| lacks_domain(name)).collect();
    warnings.extend(bare.into_iter().map(|name| {
        format!(
            "metadata.finalizers: {name:?}: prefer a domain-qualified finalizer name to avoid accidental \
             conflicts with other finalizer writers"
        )
    }));
    Ok(())
}

fn check_name(kind: &Kind, object: &Value, causes: &mut Vec<Cause>) {
    let (is_valid, rule): (fn(&str) -> bool, _) = match kind.resource.as_str() {
        NAMESPACES | "services" => (is_dns_label, "must be a lowercase RFC 1123 label"),
        _ if kind.group == RBAC || kind.resource == "events" => {
            (is_path_segment, "may not contain '/' or '%'")
        }
        _ => (is_dns_subdomain, "must be a lowercase RFC 1123 subdomain"),
    };
    if object.name().is_empty() {
        let message = "Required value: name or generateName is required";
        causes.push(Cause::new("FieldValueRequired", "metadata.name", message));
    } else if !is_valid(object.name()) {
        causes.push(Cause::invalid("metadata.name", &object.meta()["name"], rule));
    }
}

fn check_transition(new: &Value, old: &Value, causes: &mut Vec<Cause>) {
    for field in ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        if new.meta()[field] != old.meta()[field] {
            causes.push(Cause::invalid(
                format_args!("metadata.{field}"),
                &new.meta()[field],
                "field is immutable",
            ));
        }
    }
    if old.is_deleting() {
        let added: Vec<_> =
            new.finalizers().iter().filter(|it| !old.finalizers().contains(it)).cloned().collect();
        if !added.is_empty() {
            let why = format_args!(
                "no new finalizers can be added if the object is being deleted, found new finalizers {}",
                Value::from(added)
            );
            causes.push(Cause::forbidden("metadata.finalizers", why));
        }
    }
}

fn check_labels_and_annotations(meta: &Value, causes: &mut Vec<Cause>) {
    for (key, value) in entries(&meta["labels"]) {
        if !is_qualified_name(key) {
            causes.push(Cause::invalid("metadata.labels", format_args!("{key:?}"), QUALIFIED_NAME));
        }
        if !value.as_str().is_some_and(is_label_value) {
            let rule =
                "must be at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end";
            causes.push(Cause::invalid("metadata.labels", value, rule));
        }
    }
    let mut bytes = 0;
    for (key, value) in entries(&meta["annotations"]) {
        if !is_qualified_name(&key.to_lowercase()) {
            causes.push(Cause::invalid("metadata.annotations", format_args!("{key:?}"), QUALIFIED_NAME));
        }
        bytes += key.len() + value.as_str().map_or(0, str::len);
    }
    if bytes > MAX_ANNOTATION_BYTES {
        causes.push(Cause::too_long("metadata.annotations", MAX_ANNOTATION_BYTES));
    }
}

fn check_owners(owners: &[Value], causes: &mut Vec<Cause>) {
    for owner in owners {
        for field in ["apiVersion", "kind", "name", "uid"].into_iter().filter(|it| owner.text(it).is_empty())
        {
            causes.push(Cause::invalid(
                format_args!("metadata.ownerReferences.{field}"),
                r#""""#,
                "must not be empty",
            ));
        }
    }
    let mut controllers = owners.iter().filter(|owner| owner["controller"] == true);
    if let (Some(first), Some(second)) = (controllers.next(), controllers.next()) {
        let [first, second] = [first, second].map(|it| format!("{}/{}", it.text("kind"), it.text("name")));
        let why = format_args!(
            "Only one reference can have Controller set to true. Found \"true\" in references for {first} and {second}"
        );
        causes.push(Cause::invalid("metadata.ownerReferences", Value::from(owners), why));
    }
}

fn lacks_domain(finalizer: &str) -> bool {
    !finalizer.contains('/') && !["kubernetes", ORPHAN, FOREGROUND].contains(&finalizer)
}

fn check_finalizers(kind: &Kind, object: &Value, causes: &mut Vec<Cause>) {
    for (index, finalizer) in object.finalizers().iter().enumerate() {
        let name = finalizer.as_str().unwrap_or_default();
        if !is_qualified_name(name) {
            causes.push(Cause::invalid("metadata.finalizers", finalizer, QUALIFIED_NAME));
        } else if kind.is_builtin() && lacks_domain(name) {
            let why = "name is neither a standard finalizer name nor is it fully qualified";
            causes.push(Cause::invalid(format_args!("metadata.finalizers[{index}]"), finalizer, why));
        }
    }
    if object.has_finalizer(ORPHAN) && object.has_finalizer(FOREGROUND) {
        let why = "finalizer orphan and foregroundDeletion cannot be both set";
        causes.push(Cause::invalid("metadata.finalizers", &object.meta()["finalizers"], why));
    }
}

/// A value that has not changed passes, so that a stricter schema does not lock old objects.
fn check_value(schema: &Schema, value: &Value, old: Option<&Value>, at: At, causes: &mut Vec<Cause>) {
    if old == Some(value) || (value.is_null() && schema.nullable) {
        return;
    }
    if let Some(expected) = schema.json_type.filter(|expected| !expected.admits(value)) {
        let found = match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_i64() => "integer",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        let message =
            format_args!("Invalid value: {found:?}: {at} in body must be of type {expected}: {found:?}");
        return causes.push(Cause::new("FieldValueTypeInvalid", at, message));
    }
    if schema.int_or_string && !value.is_i64() && !value.is_string() {
        causes.push(Cause::invalid(at, value, "must be of type integer,string"));
    }
    if !schema.choices.is_empty() && !schema.choices.contains(value) {
        let choices = schema.choices.iter().map(Value::to_string).collect::<Vec<_>>().join(", ");
        let message = format_args!("Unsupported value: {value}: supported values: {choices}");
        causes.push(Cause::new("FieldValueNotSupported", at, message));
    }
    check_bounds(schema, value, at, causes);
    match value {
        Value::Object(map) => {
            let missing = schema.required.iter().filter(|name| !map.contains_key(*name));
            causes.extend(missing.map(|name| Cause::required(At::Field(&at, name))));
            for (name, value) in
                map.iter().filter(|(name, _)| !matches!((at, name.as_str()), (At::Root, "metadata")))
            {
                if let Some(field) = schema.field(name) {
                    check_value(
                        field,
                        value,
                        old.and_then(|old| old.get(name)),
                        At::Field(&at, name),
                        causes,
                    );
                }
            }
        }
        Value::Array(items) => {
            let mut seen = BTreeSet::new();
            for (index, item) in items.iter().enumerate() {
                let at = At::Index(&at, index);
                if schema.list_type != ListType::Atomic && !seen.insert(Shape::Declared(schema).step_to(item))
                {
                    causes.push(Cause::new(
                        "FieldValueDuplicate",
                        at,
                        format_args!("Duplicate value: {item}"),
                    ));
                }
                if let Some(item_schema) = &schema.items {
                    check_value(item_schema, item, None, at, causes);
                }
            }
        }
        _ => {}
    }
}

fn check_bounds(schema: &Schema, value: &Value, at: At, causes: &mut Vec<Cause>) {
    if let Some(number) = value.as_f64() {
        if let Some(min) =
            schema.minimum.filter(|&min| number < min || (schema.exclusive_minimum && number == min))
        {
            let or_equal = if schema.exclusive_minimum { "" } else { " or equal to" };
            causes.push(Cause::invalid(
                at,
                value,
                format_args!("{at} in body should be greater than{or_equal} {min}"),
            ));
        }
        if let Some(max) =
            schema.maximum.filter(|&max| number > max || (schema.exclusive_maximum && number == max))
        {
            let or_equal = if schema.exclusive_maximum { "" } else { " or equal to" };
            causes.push(Cause::invalid(
                at,
                value,
                format_args!("{at} in body should be less than{or_equal} {max}"),
            ));
        }
    }
    let (size, unit) = match value {
        Value::String(text) => (text.chars().count(), "chars"),
        Value::Array(items) => (items.len(), "items"),
        Value::Object(map) => (map.len(), "properties"),
        _ => return,
    };
    if let Some(min) = schema.min_size.filter(|&min| size < min) {
        causes.push(Cause::invalid(
            at,
            value,
            format_args!("{at} in body should have at least {min} {unit}"),
        ));
    }
    match schema.max_size.filter(|&max| size > max) {
        Some(max) if value.is_string() => causes.push(Cause::too_long(at, max)),
        Some(max) => causes.push(Cause::new(
            "FieldValueTooMany",
            at,
            format_args!("Too many: {size}: must have at most {max} {unit}"),
        )),
        None => {}
    }
}

/// The one built-in kind that is validated: a recorder that breaks these rules loses its events unseen.
fn check_event(event: &Value, old: Option<&Value>, causes: &mut Vec<Cause>) -> Result<()> {
    const REQUIRED: [&str; 6] =
        ["eventTime", "type", "reason", "action", "reportingController", "reportingInstance"];
    for time in [event.text("eventTime"), event["series"].text("lastObservedTime")] {
        let decimals =
            time.split_once('.').map(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
        if !time.is_empty() && decimals != Some(6) {
            return Err(Refusal::bad_request(format_args!("parsing time {time:?}: it needs six decimals")));
        }
    }
    if let Some(series) = event.get("series") {
        if series["count"].as_i64().is_none_or(|count| count < 2) {
            causes.push(Cause::invalid("series.count", &series["count"], "should be at least 2"));
        }
        if is_blank(&series["lastObservedTime"]) {
            causes.push(Cause::required("series.lastObservedTime"));
        }
    }
    if let Some(old) = old {
        let changed =
            REQUIRED.into_iter().chain(["note", "regarding", "related"]).filter(|&it| event[it] != old[it]);
        causes.extend(changed.map(|field| Cause::invalid(field, &event[field], "field is immutable")));
        return Ok(());
    }
    causes.extend(REQUIRED.into_iter().filter(|&field| is_blank(&event[field])).map(Cause::required));
    for (field, limit) in [("note", 1024), ("reason", 128), ("action", 128), ("reportingInstance", 128)] {
        if event.text(field).len() > limit {
            causes.push(Cause::too_long(field, limit));
        }
    }
    if !matches!(event.text("type"), "" | "Normal" | "Warning") {
        causes.push(Cause::invalid("type", &event["type"], "must be Normal or Warning"));
    }
    if !is_qualified_name(event.text("reportingController")) {
        causes.push(Cause::invalid("reportingController", &event["reportingController"], QUALIFIED_NAME));
    }
    let regarding = &event["regarding"];
    if regarding.text("namespace").is_empty() && !matches!(event.namespace(), "default" | "kube-system") {
        causes.push(Cause::invalid("involvedObject.namespace", r#""""#, "does not match event.namespace"));
    }
    Ok(())
}

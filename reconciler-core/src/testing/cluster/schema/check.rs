//! Validates a value against a CRD's schema.

use std::collections::BTreeSet;

use serde_json::Value;

use super::model::{ListType, Schema};
use crate::testing::cluster::protocol::{at::At, refusal::Cause};

/// A value that has not changed passes, so that a stricter schema does not lock old objects.
pub(crate) fn check_value(
    schema: &Schema,
    value: &Value,
    old: Option<&Value>,
    at: At,
    causes: &mut Vec<Cause>,
) {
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
                if schema.list_type != ListType::Atomic && !seen.insert(schema.identity(item)) {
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

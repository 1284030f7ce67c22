//! What the derive adds to the CRD that kube generates: columns, and a default status.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinitionVersion, JSON, JSONSchemaProps,
};
use serde_json::json;

use crate::definition::CrdRecipe;

const GENERATION: &str = "observedGeneration";
/// No object has this generation, so kstatus takes the object to be in progress.
const UNOBSERVED: i32 = -1;

pub(super) fn add(recipe: &CrdRecipe, version: &mut CustomResourceDefinitionVersion) -> Result<(), String> {
    add_columns(recipe, version);
    if recipe.default_status {
        let root = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut());
        let status = root.and_then(|root| root.properties.as_mut()?.get_mut("status"));
        add_default(status.ok_or("its schema has no `status`")?)?;
    }
    Ok(())
}

pub(super) fn add_columns(recipe: &CrdRecipe, version: &mut CustomResourceDefinitionVersion) {
    let Some(shown) = recipe.conditions else { return };
    let own = version.additional_printer_columns.get_or_insert_default();
    if !own.is_empty() && !recipe.default_columns {
        return;
    }
    let unless_own = |name: &str, type_: &str, json_path| {
        let (name, type_) = (name.to_owned(), type_.to_owned());
        let is_free = own.iter().all(|column| !column.name.eq_ignore_ascii_case(&name));
        is_free.then(|| CustomResourceColumnDefinition { name, type_, json_path, ..Default::default() })
    };
    let ready = unless_own(shown.happy, "string", field_of_first(&[shown.happy], "status"));
    let reason = unless_own("Reason", "string", field_of_first(&shown.by_urgency(), "reason"));
    let age = unless_own("Age", "date", ".metadata.creationTimestamp".into());
    own.splice(..0, ready.into_iter().chain(reason));
    own.extend(age);
}

/// The path to a field of the first of these conditions that an object has.
///
/// A column shows the first result of its path, and a union keeps the order of its parts. Kubernetes' parser
/// takes `[?(` for the start of a lone filter, so a union of filters begins with a space.
fn field_of_first(types: &[&str], field: &str) -> String {
    let filters = Vec::from_iter(types.iter().map(|type_| format!("?(@.type=={type_:?})")));
    let space = if filters.len() > 1 { " " } else { "" };
    format!(".status.conditions[{space}{}].{field}", filters.join(", "))
}

fn add_default(status: &mut JSONSchemaProps) -> Result<(), String> {
    let Some(generation) = status.properties.as_ref().and_then(|fields| fields.get(GENERATION)) else {
        return Err(format!(
            "its status has no field `{GENERATION}`: add `observed_generation: Option<i64>`, and \
             `#[serde(rename_all = \"camelCase\")]`"
        ));
    };
    let is_too_low = generation.minimum.is_some_and(|minimum| minimum > UNOBSERVED.into());
    if generation.type_.as_deref() != Some("integer") || is_too_low {
        return Err(format!("`status.{GENERATION}` cannot be {UNOBSERVED}: make it an `Option<i64>`"));
    }
    if let Some(field) = status.required.iter().flatten().find(|field| *field != GENERATION) {
        return Err(format!(
            "`status.{field}` is required: make it an `Option`, or give it `#[serde(default)]`"
        ));
    }
    match &mut status.default.get_or_insert(JSON(json!({}))).0 {
        serde_json::Value::Object(default) => drop(default.insert(GENERATION.into(), UNOBSERVED.into())),
        other => *other = json!({GENERATION: UNOBSERVED}),
    }
    Ok(())
}

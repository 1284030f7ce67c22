//! The schema of a condition, and of any list of them.
//!
//! The list-map keywords belong on the array, whose schema is `Vec`'s to write. So the condition's schema
//! carries a mark, and a transform moves it up once the whole schema stands.

use std::borrow::Cow;

use schemars::{
    JsonSchema, Schema, SchemaGenerator, json_schema,
    transform::{Transform, transform_subschemas},
};
use serde_json::json;

use super::Condition;

const MARK: &str = "x-reconciler-condition";
const LIST_TYPE: &str = "x-kubernetes-list-type";

impl JsonSchema for Condition {
    fn schema_name() -> Cow<'static, str> {
        "Condition".into()
    }

    fn schema_id() -> Cow<'static, str> {
        "reconciler_core::Condition".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        // No more is required than Knative writes: other controllers may share the list.
        let mut schema = json_schema!({
            "description": "One aspect of the object's current state.",
            "type": "object",
            "required": ["status", "type"],
            "properties": {
                "type": { "type": "string", "description": "What the condition is about." },
                "status": {
                    "type": "string",
                    "enum": ["True", "False", "Unknown"],
                    "description": "Whether the condition holds.",
                },
                "reason": { "type": "string", "description": "Why, as one CamelCase word." },
                "message": { "type": "string", "description": "Why, for people." },
                "severity": {
                    "type": "string",
                    "description": "Info or Warning if readiness does not depend on the condition.",
                },
                "observedGeneration": {
                    "type": "integer",
                    "format": "int64",
                    "description": "The metadata.generation at which the condition was set.",
                },
                "lastTransitionTime": {
                    "type": "string",
                    "format": "date-time",
                    "description": "When the status last changed.",
                },
            },
        });
        if install_transform(generator) {
            schema.insert(MARK.to_owned(), true.into());
        }
        schema
    }
}

/// Whether [`KeyListsByType`] will run.
///
/// A generator's transforms are fixed, so it is replaced by a new one. That loses nothing if it inlines every
/// schema and has handed out no reference, as for any CRD. Other generators are left alone.
fn install_transform(generator: &mut SchemaGenerator) -> bool {
    if generator.transforms_mut().any(|transform| transform.is::<KeyListsByType>()) {
        return true;
    }
    if !generator.settings().inline_subschemas || !generator.definitions().is_empty() {
        return false;
    }
    let mut settings = generator.settings().clone();
    settings.transforms.insert(0, Box::new(KeyListsByType));
    *generator = settings.into_generator();
    true
}

#[derive(Clone)]
struct KeyListsByType;

impl Transform for KeyListsByType {
    fn transform(&mut self, schema: &mut Schema) {
        schema.remove(MARK);
        let lists_conditions =
            schema.get("items").is_some_and(|items| items[MARK] == true && items["type"] == "object");
        if lists_conditions && schema.get(LIST_TYPE).is_none() {
            schema.insert(LIST_TYPE.to_owned(), "map".into());
            schema.insert("x-kubernetes-list-map-keys".to_owned(), json!(["type"]));
        }
        transform_subschemas(self, schema);
    }
}

#[cfg(test)]
mod tests {
    use kube::{CustomResource, CustomResourceExt};
    use serde::{Deserialize, Serialize};
    use serde_json::{Value, to_value};

    use super::*;

    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(group = "example.com", version = "v1", kind = "Bucket", status = "BucketStatus")]
    struct BucketSpec {
        names: Vec<String>,
    }

    #[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
    struct BucketStatus {
        #[serde(default)]
        plain: Vec<Condition>,
        optional: Option<Vec<Condition>>,
        #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
        history: Vec<Condition>,
        single: Option<Condition>,
    }

    #[test]
    fn lists_of_conditions_in_a_crd_are_keyed_by_type_unless_the_user_says_otherwise() {
        let crd = to_value(Bucket::crd()).unwrap();
        let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        let status = &root["status"]["properties"];
        for field in ["plain", "optional"] {
            assert_eq!(status[field][LIST_TYPE], "map");
            assert_eq!(status[field]["x-kubernetes-list-map-keys"], json!(["type"]));
        }
        assert_eq!(status["history"][LIST_TYPE], "atomic");
        assert_eq!(status["history"]["x-kubernetes-list-map-keys"], Value::Null);
        assert_eq!(root["spec"]["properties"]["names"][LIST_TYPE], Value::Null);
    }

    #[test]
    fn other_generators_keep_their_references_and_see_no_mark() {
        let schema = schemars::schema_for!(Bucket).to_value();
        assert_eq!(schema["$defs"]["Condition"]["type"], "object");
        assert_eq!(schema["$defs"]["BucketSpec"]["type"], "object");
        assert!(!schema.to_string().contains(MARK));

        let inlining = schemars::generate::SchemaSettings::default().with(|s| s.inline_subschemas = true);
        let schema = inlining.into_generator().into_root_schema_for::<Bucket>().to_value();
        assert!(!schema.to_string().contains(MARK));
    }
}

//! The custom kind of the comparison. Its schema has one of each thing that changes how a write is handled.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::json;

pub const API_VERSION: &str = "differential.example.com/v1";

pub fn crd() -> CustomResourceDefinition {
    let (text, number) = (json!({ "type": "string" }), json!({ "type": "integer" }));
    let spec = json!({
        "type": "object",
        "properties": {
            "size": { "type": "integer", "minimum": 0, "maximum": 9 },
            "colour": { "type": "string", "enum": ["red", "green", "blue"] },
            "mode": { "type": "string", "default": "auto" },
            "note": { "type": "string", "nullable": true, "maxLength": 5 },
            "args": { "type": "array", "items": text },
            "tags": { "type": "array", "items": text, "x-kubernetes-list-type": "set" },
            "ports": {
                "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"],
                "items": { "type": "object", "required": ["name"], "properties": { "name": text, "port": number, "host": text } },
            },
            "limits": { "type": "object", "properties": { "cpu": number, "memory": number } },
            "env": { "type": "object", "additionalProperties": text },
            "selector": { "type": "object", "additionalProperties": text, "x-kubernetes-map-type": "atomic" },
            "extra": { "type": "object", "x-kubernetes-preserve-unknown-fields": true },
        },
    });
    let status = json!({
        "type": "object",
        "properties": {
            "phase": text,
            "observedGeneration": number,
            "conditions": {
                "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"],
                "items": { "type": "object", "required": ["type", "status"], "properties": { "type": text, "status": text, "reason": text } },
            },
        },
    });
    serde_json::from_value(json!({
        "metadata": { "name": "gadgets.differential.example.com" },
        "spec": {
            "group": "differential.example.com",
            "scope": "Namespaced",
            "names": { "kind": "Gadget", "plural": "gadgets" },
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "subresources": { "status": {} },
                "selectableFields": [{ "jsonPath": ".spec.colour" }],
                "schema": { "openAPIV3Schema": { "type": "object", "properties": { "spec": spec, "status": status } } },
            }],
        },
    }))
    .unwrap()
}

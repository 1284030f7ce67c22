//! What a CRD may be, and what its objects become when it changes.

use reconciler_tests::{World, eventually, scenario};
use serde_json::{Value, json};

use super::{
    corpus::CRDS,
    step::Step,
    transcript::{Transcript, merge, post, with},
};

scenario!(real: the_same_crds_are_refused, objects_follow_a_changed_crd);

fn crd(properties: &Value) -> Value {
    let scale = json!({ "specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size", "labelSelectorPath": ".status.selector" });
    let schema = json!({ "type": "object", "properties": properties });
    json!({
        "metadata": { "name": "weirs.<ns>.example.com" },
        "spec": {
            "group": "<ns>.example.com", "scope": "Namespaced", "names": { "kind": "Weir", "plural": "weirs" },
            "versions": [{
                "name": "v1", "served": true, "storage": true, "subresources": { "status": {}, "scale": scale },
                "schema": { "openAPIV3Schema": schema },
            }],
        },
    })
}

async fn the_same_crds_are_refused(world: World) {
    let mut both = Transcript::new(&world).await;
    let (text, ruled) =
        (json!({ "type": "string" }), |rule| json!({ "x-kubernetes-validations": [{ "rule": rule }] }));
    let record = json!({ "type": "object", "properties": { "a": text } });
    for spec in [
        json!({}),
        json!({ "type": "array" }),
        json!({ "type": "string", "pattern": "(?=a)" }),
        json!({ "type": "integer", "minimum": 0, "default": -1 }),
        json!({ "type": "array", "items": text, "uniqueItems": true }),
        json!({ "type": "array", "items": record, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["a"] }),
        json!({ "type": "array", "maxItems": 1, "items": with(&json!({ "type": "integer" }), ruled("self == oldSelf")) }),
        with(&record, json!({ "additionalProperties": text })),
        with(&record, json!({ "default": { "b": 1 } })),
        with(&record, json!({ "default": {}, "required": ["a"] })),
        with(&record, json!({ "oneOf": [{ "type": "object" }] })),
        with(&record, ruled("self.a ==")),
        with(&record, ruled("has(self.b)")),
    ] {
        both.expect(422, post(CRDS, &crd(&json!({ "spec": spec }))).option("dryRun", "All")).await;
    }
    both.finish();
}

async fn objects_follow_a_changed_crd(world: World) {
    const WEIRS: &str = "/apis/<ns>.example.com/v1/namespaces/<ns>/weirs";
    let mut both = Transcript::new(&world).await;
    let (text, number) = (json!({ "type": "string" }), json!({ "type": "integer" }));
    let gate =
        json!({ "type": "object", "required": ["name"], "properties": { "name": text, "width": number } });
    let gates = json!({ "type": "array", "items": gate, "maxItems": 9, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"] });
    let zones = json!({ "type": "array", "items": number, "maxItems": 9, "x-kubernetes-list-type": "set", "x-kubernetes-validations": [{ "rule": "self == oldSelf" }] });
    let loose = json!({
        "spec": { "type": "object", "properties": { "size": number, "old": text, "word": text, "depth": number, "gates": gates, "zones": zones } },
        "status": { "type": "object", "properties": { "size": number, "selector": text } },
    });
    both.expect(201, post(CRDS, &crd(&loose))).await;
    let list = Step::new("GET", WEIRS);
    eventually("the CRD", async || both.pair.real.send(&list).await["code"] == 200).await;
    let spec = json!({ "old": "a", "word": "UPPER", "depth": 20, "gates": [{ "name": "a", "width": 99 }], "zones": [1, 2] });
    let weir = json!({ "apiVersion": "<ns>.example.com/v1", "kind": "Weir", "metadata": { "name": "a" }, "spec": spec });
    let (path, scale) = (&format!("{WEIRS}/a"), &format!("{WEIRS}/a/scale"));
    both.expect(201, post(WEIRS, &weir)).await;
    both.expect(500, Step::new("GET", scale)).await;
    both.expect(200, merge(path, &json!({ "spec": { "size": 1, "zones": [2, 1] } }))).await;
    both.expect(422, merge(path, &json!({ "spec": { "zones": [2, 3] } }))).await;
    both.expect(
        200,
        merge(&format!("{path}/status"), &json!({ "status": { "size": 1, "selector": "a=b" } })),
    )
    .await;
    both.expect(200, merge(scale, &json!({ "spec": { "replicas": 3 } }))).await;
    both.expect(200, Step::new("GET", path)).await;

    let tight = with(
        &loose,
        json!({ "spec": { "properties": {
            "old": null, "new": { "type": "string", "default": "d" }, "word": { "pattern": "^[a-z]+$" },
            "depth": { "x-kubernetes-validations": [{ "rule": "self < 10", "message": "too deep" }] },
            "gates": { "items": { "properties": { "width": { "maximum": 9 } } } },
        }}}),
    );
    both.pair.prepare(&merge(&format!("{CRDS}/weirs.<ns>.example.com"), &crd(&tight))).await;
    // Asked beside the transcript, which counts the versions that it sees.
    let request = || http::Request::get(path.replace("<ns>", &both.namespace)).body(Vec::new()).unwrap();
    eventually("the new schema", async || {
        world.client.request::<Value>(request()).await.unwrap()["spec"]["new"] == "d"
    })
    .await;
    both.expect(200, Step::new("GET", path)).await;
    for (code, spec) in [
        (200, json!({ "size": 4 })),
        (200, json!({ "gates": [{ "name": "b", "width": 1 }, { "name": "a", "width": 99 }] })),
        (422, json!({ "gates": [{ "name": "a", "width": 98 }] })),
        (422, json!({ "word": "OTHER" })),
        (422, json!({ "depth": 21 })),
    ] {
        both.expect(code, merge(path, &json!({ "spec": spec }))).await;
    }
    both.pair.prepare(&Step::new("DELETE", format!("{CRDS}/weirs.<ns>.example.com"))).await;
    both.finish();
}

//! What a guarded write rests on, on both servers: the spelling on the wire, `test`, and the shapes of a 422.

use kube::core::Status;
use reconciler_tests::{World, scenario};
use serde_json::{Value, json};

scenario!(a_test_compares_the_servers_bytes, a_refusal_names_its_fields, a_status_may_be_deep);

struct Probe {
    client: kube::Client,
    path: String,
}

impl Probe {
    async fn new(world: &World) -> Self {
        let integer = json!({ "type": "integer", "format": "uint64", "minimum": 0 });
        let status = json!({ "type": "object", "properties": {
            "count": integer,
            "counts": { "type": "array", "items": integer },
            "named": { "type": "object", "additionalProperties": integer },
            "free": { "x-kubernetes-preserve-unknown-fields": true },
        }});
        let crd = json!({
            "metadata": { "name": "probes.embedded.example.com" },
            "spec": {
                "group": "embedded.example.com", "scope": "Namespaced", "names": { "kind": "Probe", "plural": "probes" },
                "versions": [{
                    "name": "v1", "served": true, "storage": true, "subresources": { "status": {} },
                    "schema": { "openAPIV3Schema": { "type": "object", "properties": { "status": status } } },
                }],
            },
        });
        world.install_crd(serde_json::from_value(crd).unwrap()).await;
        let probes = format!("/apis/embedded.example.com/v1/namespaces/{}/probes", world.namespace);
        let probe =
            json!({ "apiVersion": "embedded.example.com/v1", "kind": "Probe", "metadata": { "name": "a" } });
        super::send(&world.client, "POST", &probes, "application/json", &probe.to_string()).await.unwrap();
        Self { client: world.client.clone(), path: format!("{probes}/a/status") }
    }

    async fn patch(&self, media: &str, body: String) -> Result<String, Box<Status>> {
        let request = http::Request::patch(&self.path).header("content-type", media);
        self.client.request_text(request.body(body.into()).unwrap()).await.map_err(|error| match error {
            kube::Error::Api(status) => status,
            other => panic!("{other}"),
        })
    }

    async fn set(&self, status: &str) -> Result<String, Box<Status>> {
        self.patch("application/merge-patch+json", format!(r#"{{"status":{status}}}"#)).await
    }

    async fn passes(&self, path: &str, value: &str) -> bool {
        let patch = format!(r#"[{{"op":"test","path":"{path}","value":{value}}}]"#);
        let Err(status) = self.patch("application/json-patch+json", patch).await else { return true };
        assert_eq!((status.code, status.details.map(|it| it.causes.len())), (422, Some(0)));
        false
    }
}

async fn a_test_compares_the_servers_bytes(world: World) {
    let probe = Probe::new(&world).await;
    for (sent, spelled) in [
        ("\"a<b>&\u{2028}é\u{2029}\u{2026}\"", "\"a\\u003cb\\u003e\\u0026\\u2028é\\u2029\u{2026}\""),
        (r#""\u00e9\/\u0008""#, r#""é/\b""#),
        ("1.0", "1"),
        ("1e-6", "0.000001"),
        ("0.00000015", "1.5e-7"),
        ("1e20", "100000000000000000000"),
        ("1e21", "1e+21"),
        ("18446744073709551615", "18446744073709552000"),
        (r#"{"k":[2.50]}"#, r#"{"k":[2.5]}"#),
    ] {
        let reply = probe.set(&format!(r#"{{"free":{sent}}}"#)).await.unwrap();
        assert!(reply.contains(&format!(r#""free":{spelled}}}"#)), "{reply}");
        assert!(probe.passes("/status/free", spelled).await, "{spelled}");
        assert!(!probe.passes("/status/free", sent).await, "{sent}");
    }
    probe.set(r#"{"counts":[]}"#).await.unwrap();
    for (path, value, passes) in [
        ("/status", r#"{ "free": { "k": [ 2.5 ] }, "counts": [] }"#, true),
        ("/status", r#"{"free":{"k":[2.5]},"counts":[],"count":null}"#, false),
        ("/metadata/finalizers", "null", true),
        ("/metadata/finalizers", "[]", false),
        ("/metadata/annotations/absent", "null", false),
        ("/status/counts", "null", false),
        ("/metadata/uid", r#""another""#, false),
    ] {
        assert_eq!(probe.passes(path, value).await, passes, "{path} {value}");
    }
}

async fn a_refusal_names_its_fields(world: World) {
    let probe = Probe::new(&world).await;
    probe.set(&json!({ "count": i64::MAX }).to_string()).await.unwrap();
    let status = json!({ "count": 1_u64 << 63, "counts": [1, u64::MAX], "named": { "a.b": -1 } });
    let causes = probe.set(&status.to_string()).await.unwrap_err().details.unwrap().causes;
    let mut causes = Vec::from_iter(causes.iter().map(|it| (it.field.as_str(), it.reason.as_str())));
    causes.sort_unstable();
    let mistyped = "FieldValueTypeInvalid";
    assert_eq!(
        causes,
        [
            ("status.count", mistyped),
            ("status.counts[1]", mistyped),
            ("status.named.a.b", "FieldValueInvalid")
        ]
    );
}

async fn a_status_may_be_deep(world: World) {
    let probe = Probe::new(&world).await;
    let nested = |leaf: Value| format!("{}{leaf}{}", r#"{"a":"#.repeat(195), "}".repeat(195));
    for leaf in [1, 2] {
        probe.set(&format!(r#"{{"free":{}}}"#, nested(leaf.into()))).await.unwrap();
    }
    assert!(probe.set(r#"{"count":1}"#).await.unwrap().contains(&nested(2.into())));
    assert!(probe.passes("/status/free", &nested(2.into())).await);
}

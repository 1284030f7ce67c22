//! What a real server that is older than the embedded one does differently, as seen on Kubernetes 1.31.
//!
//! Nothing here applies on the embedded cluster's own version, where every answer must agree.

use kube::Client;
use reconciler_core::testing::Cluster;
use serde_json::{Value, json};

pub async fn is_older(real: &Client) -> bool {
    let minor =
        async |client: &Client| client.apiserver_version().await.unwrap().minor.parse::<u32>().unwrap();
    minor(real).await < minor(&Cluster::new().client()).await
}

/// Whether a test of which kinds and fields exist must be left out, since each version adds some.
pub async fn lacks_kinds(real: &Client) -> bool {
    let is_older = is_older(real).await;
    if is_older {
        eprintln!("left out: the real server is older than the embedded one, and has fewer kinds and fields");
    }
    is_older
}

/// Takes the known differences out of two answers.
pub fn set_aside(real: &mut Value, embedded: &mut Value) {
    // A PUT with a uid to an object that is gone is a conflict there.
    if real["code"] == 409 && real["message"].as_str().is_some_and(|it| it.ends_with("UID in object meta: "))
    {
        (real["code"], real["reason"]) = (json!(404), json!("NotFound"));
    }
    // A Pod has no generation.
    if embedded["body"]["kind"] == "Pod" {
        embedded["body"]["metadata"].as_object_mut().unwrap().remove("generation");
    }
    // A CRD with an unknown format draws no warning.
    if embedded["warnings"].to_string().contains("unrecognized format") {
        embedded["warnings"] = json!([]);
    }
}

/// Drops the rules of our own corpus that have comprehensions of two variables, which its CEL does not compile.
pub fn drop_newer_rules(schema: &mut Value) {
    let is_newer = |rule: &Value| {
        rule["rule"]
            .as_str()
            .is_some_and(|rule| rule.contains(".transformList(") || rule.contains(".all(i, "))
    };
    match schema {
        Value::Array(items) => {
            items.retain(|item| !is_newer(item));
            items.iter_mut().for_each(drop_newer_rules);
        }
        Value::Object(fields) => {
            fields.values_mut().for_each(drop_newer_rules);
            fields.retain(|name, rules| name != "x-kubernetes-validations" || *rules != json!([]));
        }
        _ => {}
    }
}

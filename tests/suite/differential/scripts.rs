//! What the random run leaves out, step by step: controllers that act in their own time, and other kinds.

use reconciler_tests::{World, eventually_ok, scenario};
use serde_json::{Value, json};

use super::{
    Pair, gadget,
    generate::CONFIG_MAPS,
    step::{APPLY, MERGE, Step},
};

scenario!(real: events_and_leases_agree, a_crd_decides_what_is_served, discovery_and_reviews_agree);

mod real_with_gc {
    reconciler_tests::scenario!(real: owners_take_their_dependents_along, a_namespace_empties_before_it_goes);
    use super::{a_namespace_empties_before_it_goes, owners_take_their_dependents_along};
}

/// Two servers whose answers must agree, and have the code that the script expects.
struct Script(Pair);

impl Script {
    async fn new(world: &World) -> Self {
        let mut pair = Pair::new(world.client.clone(), &format!("{}-script", world.namespace)).await;
        pair.real.compares_writes = false;
        pair.embedded.compares_writes = false;
        Self(pair)
    }

    async fn expect(&mut self, code: u16, step: Step) -> Value {
        let answer = self.0.compare(&step).await.unwrap_or_else(|found| panic!("{step}\n{found}"));
        assert_eq!(answer["code"], code, "{step}\n{answer}");
        answer["body"].clone()
    }

    /// Compares only the codes, for kinds that a real server adds defaults to.
    async fn expect_code(&mut self, code: u16, step: Step) {
        for side in [&mut self.0.real, &mut self.0.embedded] {
            let answer = side.send(&step).await;
            assert_eq!(answer["code"], code, "{step}\n{answer}");
        }
    }

    /// Reads `path` until the real server has caught up.
    async fn settled(&mut self, code: u16, path: &str) -> Value {
        let step = Step::new("GET", path);
        let answer = eventually_ok(path, async || self.0.compare(&step).await).await;
        assert_eq!(answer["code"], code, "{step}\n{answer}");
        answer["body"].clone()
    }

    /// Waits for the ConfigMaps to agree, and names them, with a `*` if deleting.
    async fn config_maps(&mut self) -> Vec<String> {
        let list = self.settled(200, CONFIG_MAPS).await;
        let describe = |item: &Value| {
            let mark = if item["metadata"]["deletionTimestamp"].is_null() { "" } else { "*" };
            format!("{}{mark}", item["metadata"]["name"].as_str().unwrap())
        };
        list["items"].as_array().unwrap().iter().map(describe).collect()
    }

    async fn config_map(&mut self, name: &str, owners: &[&str], finalizers: &[&str]) {
        let owners = Value::from_iter(owners.iter().map(|name| reference(name)));
        let metadata = json!({ "name": name, "ownerReferences": owners, "finalizers": finalizers });
        self.expect(201, Step::new("POST", CONFIG_MAPS).body(&json!({ "metadata": metadata }))).await;
    }

    async fn delete(&mut self, name: &str, policy: &str) {
        let options = json!({ "propagationPolicy": policy });
        self.expect(200, Step::new("DELETE", format!("{CONFIG_MAPS}/{name}")).body(&options)).await;
    }

    async fn edit_metadata(&mut self, path: &str, metadata: Value) {
        self.expect(200, Step::patch(path, MERGE, &json!({ "metadata": metadata }))).await;
    }
}

fn reference(name: &str) -> Value {
    let uid = format!("<uid ConfigMap/{name}>");
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid, "blockOwnerDeletion": true })
}

async fn owners_take_their_dependents_along(world: World) {
    let mut script = Script::new(&world).await;
    script.config_map("keeper", &[], &[]).await;
    script.config_map("stray", &["never-there"], &[]).await;
    assert_eq!(script.config_maps().await, ["keeper"]);

    script.config_map("parent", &[], &[]).await;
    script.config_map("child", &["parent"], &[]).await;
    script.config_map("grandchild", &["child"], &[]).await;
    script.config_map("shared", &["parent", "keeper"], &[]).await;
    script.delete("parent", "Background").await;
    assert_eq!(script.config_maps().await, ["keeper", "shared"]);

    script.delete("keeper", "Orphan").await;
    assert_eq!(script.config_maps().await, ["shared"]);

    script.config_map("child", &["shared"], &[]).await;
    script.config_map("grandchild", &["child"], &["example.com/hold"]).await;
    // A real collector that has not yet heard of the grandchild would not wait for it. It hears of objects in order.
    script.config_map("stray", &["never-there"], &[]).await;
    assert_eq!(script.config_maps().await, ["child", "grandchild", "shared"]);
    script.delete("shared", "Foreground").await;
    assert_eq!(script.config_maps().await, ["child*", "grandchild*", "shared*"]);
    script.edit_metadata(&format!("{CONFIG_MAPS}/grandchild"), json!({ "finalizers": null })).await;
    assert_eq!(script.config_maps().await, [""; 0]);

    script.config_map("hen", &[], &[]).await;
    script.config_map("egg", &["hen"], &[]).await;
    script
        .edit_metadata(&format!("{CONFIG_MAPS}/hen"), json!({ "ownerReferences": [reference("egg")] }))
        .await;
    script.delete("hen", "Foreground").await;
    assert_eq!(script.config_maps().await, [""; 0]);
}

async fn a_namespace_empties_before_it_goes(world: World) {
    let mut script = Script::new(&world).await;
    script.config_map("held", &[], &["example.com/hold"]).await;
    script.config_map("loose", &[], &[]).await;
    script.expect_code(200, Step::new("DELETE", "/api/v1/namespaces/<ns>")).await;
    assert_eq!(script.config_maps().await, ["held*"]);
    script.expect(403, Step::new("POST", CONFIG_MAPS).body(&json!({ "metadata": { "name": "late" } }))).await;
    script.expect_code(200, Step::new("GET", "/api/v1/namespaces/<ns>")).await;
    script.edit_metadata(&format!("{CONFIG_MAPS}/held"), json!({ "finalizers": null })).await;
    script.settled(404, "/api/v1/namespaces/<ns>").await;
}

async fn events_and_leases_agree(world: World) {
    const EVENTS: &str = "/apis/events.k8s.io/v1/namespaces/<ns>/events";
    let mut script = Script::new(&world).await;
    let time = "2025-01-01T00:00:00.000001Z";
    let event = json!({
        "metadata": { "name": "e" }, "eventTime": time, "type": "Normal", "reason": "Done", "action": "Reconcile",
        "reportingController": "example.com/operator", "reportingInstance": "one", "note": "n".repeat(1024),
        "regarding": { "kind": "ConfigMap", "name": "a", "namespace": "<ns>" },
    });
    for (code, field, value) in [
        (422, "note", json!("n".repeat(1025))),
        (422, "reason", json!("r".repeat(129))),
        (422, "reason", Value::Null),
        (422, "action", json!("")),
        (422, "reportingInstance", json!("i".repeat(129))),
        (422, "reportingController", json!("not a name")),
        (422, "type", json!("Odd")),
        (422, "eventTime", Value::Null),
        (400, "eventTime", json!("2025-01-01T00:00:00Z")),
        (422, "regarding", json!({ "kind": "Node", "name": "a" })),
        (422, "series", json!({ "count": 1, "lastObservedTime": time })),
        (201, "related", Value::Null),
    ] {
        let mut event = event.clone();
        event[field] = value;
        script.expect_code(code, Step::new("POST", EVENTS).body(&event)).await;
    }
    let series = json!({ "series": { "count": 2, "lastObservedTime": time } });
    script.expect_code(200, Step::patch(format!("{EVENTS}/e"), MERGE, &series)).await;
    script.expect(404, Step::patch(format!("{EVENTS}/gone"), MERGE, &series)).await;
    script.expect(422, Step::patch(format!("{EVENTS}/e"), MERGE, &json!({ "note": "other" }))).await;

    let path = "/apis/coordination.k8s.io/v1/namespaces/<ns>/leases/l";
    for (code, holder, version) in
        [(201, "a", ""), (422, "b", ""), (200, "b", "<version Lease/l>"), (409, "c", "<stale Lease/l>")]
    {
        let lease = json!({ "metadata": { "name": "l", "resourceVersion": version }, "spec": { "holderIdentity": holder } });
        script.expect(code, Step::new("PUT", path).body(&lease)).await;
    }
    script.expect(404, Step::new("GET", format!("{path}/status"))).await;

    let secret = json!({ "metadata": { "name": "s" }, "type": "Opaque", "stringData": { "key": "välue" } });
    script.expect(201, Step::new("POST", "/api/v1/namespaces/<ns>/secrets").body(&secret)).await;
}

/// A cluster-scoped kind in two versions, without the status subresource.
async fn a_crd_decides_what_is_served(world: World) {
    const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let mut script = Script::new(&world).await;
    let schema = json!(gadget::crd().spec.versions[0].schema);
    let version =
        |name, storage| json!({ "name": name, "served": true, "storage": storage, "schema": schema });
    let mut crd = json!({
        "metadata": { "name": "wrong.<ns>.example.com" },
        "spec": {
            "group": "<ns>.example.com", "scope": "Cluster", "names": { "kind": "Dial", "plural": "dials" },
            "versions": [version("v1", true), version("v2", false)],
        },
    });
    script.expect(422, Step::new("POST", CRDS).body(&crd)).await;
    crd["metadata"]["name"] = json!("dials.<ns>.example.com");
    script.expect_code(201, Step::new("POST", CRDS).body(&crd)).await;

    let dials = |version| format!("/apis/<ns>.example.com/{version}/dials");
    let dial = |version| format!("{}/a", dials(version));
    script.settled(200, &dials("v1")).await;
    script.expect_code(404, Step::new("GET", dials("v3"))).await;
    script.expect_code(404, Step::new("GET", "/apis/<ns>.example.com/v1/namespaces/<ns>/dials")).await;
    let object = json!({
        "apiVersion": "<ns>.example.com/v1", "kind": "Dial", "status": { "phase": "Up" },
        "metadata": { "name": "a", "namespace": "ignored", "finalizers": ["example.com/hold"] },
    });
    script.expect(201, Step::patch(dial("v1"), APPLY, &object).option("fieldManager", "one")).await;
    let lower = json!({ "status": { "phase": "Down" } });
    assert_eq!(script.expect(200, Step::patch(dial("v2"), MERGE, &lower)).await["metadata"]["generation"], 2);
    let no_status = Step::patch(format!("{}/status", dial("v1")), MERGE, &lower);
    assert_eq!(script.0.real.send(&no_status).await, script.0.embedded.send(&no_status).await);

    script.expect_code(200, Step::new("DELETE", format!("{CRDS}/dials.<ns>.example.com"))).await;
    assert!(!script.settled(200, &dial("v1")).await["metadata"]["deletionTimestamp"].is_null());
    script.edit_metadata(&dial("v1"), json!({ "finalizers": null })).await;
    script.settled(404, &format!("{CRDS}/dials.<ns>.example.com")).await;
    let gone = Step::new("GET", dials("v1"));
    eventually_ok("the kind to go", async || match script.0.real.send(&gone).await {
        answer if answer["code"] == 404 => Ok(()),
        answer => Err(answer),
    })
    .await;
    script.expect_code(404, gone).await;
}

/// Everything that the embedded cluster says about a kind, a real one says too.
async fn discovery_and_reviews_agree(world: World) {
    world.install_crd(gadget::crd()).await;
    let mut script = Script::new(&world).await;
    let groups = world.client.list_api_groups().await.unwrap().groups;
    let builtin = groups.into_iter().filter(|it| it.name.ends_with(".k8s.io") || !it.name.contains('.'));
    let paths = builtin.map(|it| format!("/apis/{}", it.preferred_version.unwrap().group_version));
    let mut compared = 0;
    for path in paths.chain(["/api/v1".into(), format!("/apis/{}", gadget::API_VERSION)]) {
        let step = Step::new("GET", &path);
        let resources = |answer: Value| -> Vec<Value> {
            let listed = answer["body"]["resources"].as_array().into_iter().flatten();
            listed.map(|it| json!([it["name"], it["kind"], it["namespaced"]])).collect()
        };
        let (real, embedded) =
            (resources(script.0.real.send(&step).await), resources(script.0.embedded.send(&step).await));
        // An older server lacks the newest kinds.
        for resource in embedded.iter().filter(|it| !script.0.is_older || real.contains(it)) {
            let status =
                json!([format!("{}/status", resource[0].as_str().unwrap()), resource[1], resource[2]]);
            assert!(real.contains(resource), "{path} has no {resource}");
            assert_eq!(real.contains(&status), embedded.contains(&status), "{status}");
            compared += 1;
        }
    }
    assert!(compared > 60, "only {compared} resources were compared");

    let review = json!({ "spec": { "resourceAttributes": { "verb": "list", "resource": "configmaps" } } });
    let step = Step::new("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews").body(&review);
    for side in [&mut script.0.real, &mut script.0.embedded] {
        let answer = side.send(&step).await;
        assert_eq!((&answer["code"], &answer["body"]["status"]["allowed"]), (&json!(201), &json!(true)));
    }
}

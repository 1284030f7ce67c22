//! Ordinary calls on Services, data, Events and RBAC, and discovery.

use reconciler_tests::{World, eventually, scenario};
use serde_json::{Value, json};

use super::{
    gadget, older,
    step::{JSON_PATCH, Step},
    transcript::{Transcript, apply, merge, post, rehearse, strategic, with},
};

scenario!(real: services_agree, data_agrees, events_have_two_forms, rights_agree, discovery_agrees);

fn object(kind: &str, fields: Value) -> Value {
    with(&json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": "a" } }), fields)
}

async fn services_agree(world: World) {
    const SERVICES: &str = "/api/v1/namespaces/<ns>/services";
    let mut both = Transcript::new(&world).await;
    let base = object(
        "Service",
        json!({ "spec": { "selector": { "app": "a" }, "ports": [{ "name": "web", "port": 80 }] } }),
    );
    let (path, service) = (&format!("{SERVICES}/a"), |spec| with(&base, json!({ "spec": spec })));
    for (code, spec) in [
        (201, json!({})),
        (201, json!({ "clusterIP": "None", "ports": null })),
        (201, json!({ "clusterIP": "None", "selector": null })),
        (201, json!({ "type": "LoadBalancer", "sessionAffinity": "ClientIP" })),
        (201, json!({ "type": "ExternalName", "externalName": "example.com" })),
        (422, json!({ "type": "ExternalName" })),
        (422, json!({ "ports": null })),
        (422, json!({ "ports": [{ "port": 1 }, { "port": 2 }] })),
        (422, json!({ "ports": [{ "port": 0 }] })),
        (422, json!({ "ports": [{ "port": 1, "nodePort": 30_001 }] })),
        (422, json!({ "ports": [{ "name": "a", "port": 1 }, { "name": "b", "port": 1 }] })),
    ] {
        both.expect(code, rehearse(SERVICES, &service(spec))).await;
    }
    both.expect(201, apply(path, "ours", &base)).await;
    both.expect(200, apply(path, "ours", &base)).await;
    both.refuses(
        422,
        "may not change once set",
        apply(path, "ours", &service(json!({ "clusterIP": "None" }))),
    )
    .await;
    both.expect(200, merge(path, &json!({ "spec": { "selector": { "extra": "x" } } }))).await;
    both.expect(409, apply(path, "ours", &base)).await;
    both.expect(200, apply(path, "ours", &base).option("force", true)).await;
    let edit = json!([{ "op": "replace", "path": "/spec/ports/0/port", "value": 81 }]);
    both.expect(200, Step::patch(path, JSON_PATCH, &edit)).await;
    both.refuses(422, "Duplicate value", apply(path, "ours", &base).option("force", true)).await;
    both.expect(200, strategic(path, &json!({ "spec": { "ports": [{ "name": "metrics", "port": 9 }] } })))
        .await;
    both.expect(200, Step::new("PUT", path).body(&base)).await;
    for kind in ["NodePort", "NodePort", "ClusterIP"] {
        both.expect(200, apply(path, "ours", &service(json!({ "type": kind }))).option("force", true)).await;
    }
    both.expect(200, Step::new("DELETE", path)).await;
    both.finish();
}

async fn data_agrees(world: World) {
    let mut both = Transcript::new(&world).await;
    let [maps, secrets, claims, accounts] =
        ["configmaps", "secrets", "persistentvolumeclaims", "serviceaccounts"]
            .map(|it| format!("/api/v1/namespaces/<ns>/{it}"));
    let (map, path) =
        (|text: &str| object("ConfigMap", json!({ "data": { "k": text } })), &format!("{maps}/a"));
    both.expect(201, apply(path, "ours", &map("v"))).await;
    for (code, text) in [
        (400, "\u{7f}"),
        (400, "\u{92}"),
        (200, "a \u{85} b"),
        (200, "a \u{2028} b\u{85}\u{85}c"),
        (200, "é😀"),
    ] {
        both.expect(code, apply(path, "ours", &map(text))).await;
    }
    for (code, escaped) in [(200, r"\u007f\u0085\u2028"), (400, r"\ud83d\ude00"), (200, r"\\ud83d")] {
        let step = apply(path, "ours", &map("TEXT"));
        both.expect(code, Step { body: step.body.replace("TEXT", escaped), ..step }).await;
    }
    both.expect(422, merge(path, &json!({ "data": { "a/b": "v" } }))).await;
    both.expect(422, merge(path, &json!({ "data": { "number": 1 } }))).await;
    both.expect(422, merge(path, &json!({ "data": { "large": "x".repeat(1 << 20) } }))).await;
    both.expect(200, merge(path, &json!({ "immutable": true }))).await;
    both.refuses(422, "field is immutable", apply(path, "ours", &map("other"))).await;
    both.expect(200, Step::new("DELETE", path)).await;

    let (secret, path) = (|fields| object("Secret", fields), &format!("{secrets}/a"));
    both.expect(201, post(&secrets, &secret(json!({ "stringData": { "made": "v" } })))).await;
    both.expect(
        200,
        apply(path, "ours", &secret(json!({ "stringData": { "k": "v" }, "data": { "d": "dg==" } }))),
    )
    .await;
    both.expect(200, apply(path, "ours", &secret(json!({})))).await;
    both.refuses(422, "field is immutable", merge(path, &json!({ "type": "example.com/other" }))).await;
    both.expect(400, rehearse(&secrets, &secret(json!({ "data": { "k": "not base64" } })))).await;
    both.expect(422, rehearse(&secrets, &secret(json!({ "type": "kubernetes.io/tls" })))).await;

    let size = |size| json!({ "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": size } } } });
    let path = &format!("{claims}/a");
    both.expect(422, rehearse(&claims, &json!({}))).await;
    both.expect(201, apply(path, "ours", &object("PersistentVolumeClaim", size("1024Mi")))).await;
    both.refuses(
        422,
        "spec is immutable",
        merge(path, &json!({ "spec": { "accessModes": ["ReadWriteMany"] } })),
    )
    .await;
    both.expect(200, merge(path, &json!({ "spec": { "volumeName": "v", "storageClassName": "" } }))).await;
    both.expect(200, merge(path, &json!({ "metadata": { "finalizers": null } }))).await;
    both.expect(201, post(&accounts, &object("ServiceAccount", json!({})))).await;
    both.expect(200, Step::new("DELETE", format!("{accounts}/a"))).await;
    both.expect(200, Step::new("GET", "/api/v1/namespaces/<ns>")).await;
    both.finish();
}

async fn events_have_two_forms(world: World) {
    const CORE: &str = "/api/v1/namespaces/<ns>/events";
    const GROUPED: &str = "/apis/events.k8s.io/v1/namespaces/<ns>/events";
    let mut both = Transcript::new(&world).await;
    let about = json!({ "kind": "ConfigMap", "name": "a", "namespace": "<ns>" });
    let grouped = json!({
        "metadata": { "name": "new" }, "eventTime": "2025-01-01T00:00:00.000001Z", "type": "Normal", "reason": "Done",
        "action": "Reconcile", "reportingController": "example.com/a", "reportingInstance": "one", "note": "n", "regarding": about,
    });
    let core = json!({ "metadata": { "name": "old" }, "involvedObject": about, "message": "m", "count": 2, "source": { "host": "h" } });
    both.expect(201, post(GROUPED, &grouped)).await;
    both.expect(201, post(CORE, &core)).await;
    both.expect(200, Step::new("GET", CORE).option("fieldSelector", "involvedObject.name=a")).await;
    both.expect(200, Step::new("GET", GROUPED).option("fieldSelector", "regarding.kind=ConfigMap")).await;
    both.expect(200, Step::new("DELETE", format!("{CORE}/new"))).await;
    both.expect(404, Step::new("GET", format!("{GROUPED}/new"))).await;
    both.finish();
}

async fn rights_agree(world: World) {
    const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/<ns>/roles";
    const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/<ns>/rolebindings";
    const MAPS: &str = "/api/v1/namespaces/<ns>/configmaps";
    let mut both = Transcript::new(&world).await;
    let rule = |group: &str, resource: &str, verbs: &[&str]| json!({ "apiGroups": [group], "resources": [resource], "verbs": verbs });
    let role = |name: &str, rules: Value| json!({ "metadata": { "name": name }, "rules": rules });
    let binding = |name: &str| {
        let subjects = json!([{ "kind": "ServiceAccount", "name": "a", "namespace": "<ns>" }, { "kind": "User", "name": "u" }]);
        json!({ "metadata": { "name": name }, "roleRef": { "kind": "Role", "name": name }, "subjects": subjects })
    };
    let rbac = "rbac.authorization.k8s.io";
    let rules = json!([
        rule("", "configmaps", &["get", "patch"]),
        rule(rbac, "*", &["create"]),
        with(&rule("", "secrets", &["list"]), json!({ "resourceNames": ["one"] })),
        with(&rule(rbac, "roles", &["bind"]), json!({ "resourceNames": ["bindable"] })),
    ]);
    both.expect(201, post(ROLES, &role("ours", rules))).await;
    both.expect(201, post(BINDINGS, &binding("ours"))).await;
    for name in ["mighty", "bindable"] {
        both.expect(201, post(ROLES, &role(name, json!([rule("", "pods", &["*"])])))).await;
    }
    both.expect(422, rehearse(ROLES, &role("", json!([{ "verbs": ["get"] }])))).await;
    let other = json!({ "roleRef": { "name": "mighty" } });
    both.refuses(422, "cannot change roleRef", merge(&format!("{BINDINGS}/ours"), &other)).await;
    both.expect(201, post(MAPS, &object("ConfigMap", json!({})))).await;

    both.pair.real.impersonates = Some(format!("system:serviceaccount:{}:a", both.namespace));
    both.pair.embedded.client = both.cluster.client_as(&both.namespace, "a");
    let read = Step::new("GET", format!("{MAPS}/a"));
    eventually("the binding to hold", async || both.pair.real.send(&read).await["code"] == 200).await;
    let fresh = with(&object("ConfigMap", json!({})), json!({ "metadata": { "name": "b" } }));
    let secrets = Step::new("GET", "/api/v1/namespaces/<ns>/secrets");
    both.refuses(
        403,
        r#"cannot list resource "configmaps" in API group "" in the namespace"#,
        Step::new("GET", MAPS),
    )
    .await;
    // An older server gives no cause.
    let words = if both.pair.is_older { "is forbidden" } else { "cannot create resource" };
    both.refuses(403, words, apply(&format!("{MAPS}/b"), "ours", &fresh)).await;
    both.refuses(403, "at the cluster scope", Step::new("GET", "/apis/no.example.com/v1/things")).await;
    both.refuses(
        403,
        "not currently held",
        post(ROLES, &role("more", json!([rule("", "configmaps", &["get", "list"])]))),
    )
    .await;
    both.refuses(403, "not currently held", post(BINDINGS, &binding("mighty"))).await;
    for (code, step) in [
        (200, read),
        (200, apply(&format!("{MAPS}/a"), "ours", &object("ConfigMap", json!({ "data": { "k": "v" } })))),
        (403, Step::new("GET", "/api/v1/namespaces/default/configmaps/a")),
        (403, Step::new("GET", format!("{MAPS}/a/status"))),
        (403, secrets.clone()),
        (200, secrets.option("fieldSelector", "metadata.name=one")),
        (201, post(ROLES, &role("less", json!([rule("", "configmaps", &["get"])])))),
        (201, post(BINDINGS, &binding("bindable"))),
        (404, post(BINDINGS, &binding("absent"))),
    ] {
        both.expect(code, step).await;
    }
    for (verb, allowed) in [("get", true), ("delete", false)] {
        let review = json!({ "spec": { "resourceAttributes": { "verb": verb, "resource": "configmaps", "namespace": "<ns>" } } });
        for side in [&mut both.pair.real, &mut both.pair.embedded] {
            let answer =
                side.send(&post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review)).await;
            assert_eq!(answer["body"]["status"]["allowed"], allowed);
        }
    }
    both.finish();
}

/// Everything that the embedded cluster lists, a real one lists too, and alike.
async fn discovery_agrees(world: World) {
    if older::lacks_kinds(&world.client).await {
        return;
    }
    world.install_crd(gadget::crd()).await;
    let both = Transcript::new(&world).await;
    let embedded = both.cluster.client();
    let versions = [&world.client, &embedded].map(async |it| it.apiserver_version().await.unwrap().minor);
    let [real_minor, embedded_minor] = versions;
    assert_eq!(real_minor.await, embedded_minor.await);

    let describe = |discovery: kube::Discovery, group: &str| {
        let mut kinds = discovery.get(group).unwrap().recommended_resources();
        kinds.sort_by(|a, b| a.0.plural.cmp(&b.0.plural));
        format!("{kinds:#?}")
    };
    let groups = embedded.list_api_groups().await.unwrap().groups;
    assert!(groups.len() > 20);
    for group in groups.iter().map(|it| it.name.as_str()).chain([""]) {
        let ask = |client: &kube::Client| kube::Discovery::new(client.clone()).filter(&[group]);
        let (real, ours) = (ask(&world.client).run().await.unwrap(), ask(&embedded).run().await.unwrap());
        assert_eq!(describe(real, group), describe(ours, group));
        let (real, ours) = (
            ask(&world.client).run_aggregated().await.unwrap(),
            ask(&embedded).run_aggregated().await.unwrap(),
        );
        assert_eq!(describe(real, group), describe(ours, group));
    }
}

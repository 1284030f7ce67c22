//! What a user's test can rely on: a sketch or a strict cluster, rules that are never skipped, and roles.

use std::{fs, path::Path};

use k8s_openapi::api::{apps::v1::Deployment, rbac::v1::PolicyRule};
use kube::api::PatchParams;
use reconciler_core::{Election, Manifests, Operator};
use reconciler_examples::webapp::{self, WebApp, WebAppSpec};

use super::*;

fn sketch(container: &str) -> Patch<Value> {
    let containers = json!([{ "name": container, "ports": [{}, {}] }]);
    let spec = json!({ "unheardOf": 1, "template": { "spec": { "containers": containers } } });
    Patch::Apply(
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "spec": spec, "metadata": { "name": "a" } }),
    )
}

#[tokio::test(start_paused = true)]
async fn a_sketch_is_stored_and_merged_unless_the_cluster_is_strict() {
    let cluster = Cluster::new();
    let deployments = Api::<Deployment>::default_namespaced(cluster.client());
    for name in ["main", "sidecar"] {
        deployments.patch("a", &PatchParams::apply(name), &sketch(name)).await.unwrap();
    }
    let containers = ["main", "sidecar"].map(|name| json!({ "name": name, "ports": [{}, {}] }));
    let spec = json!({ "unheardOf": 1, "template": { "spec": { "containers": containers } } });
    assert_eq!(cluster.objects()[0]["spec"], spec);

    let strict = Cluster::strict();
    let deployments = Api::<Deployment>::default_namespaced(strict.client());
    assert_eq!(refusal(deployments.patch("a", &PatchParams::apply("main"), &sketch("main")).await).0, 500);
    assert_eq!(refusal(lamps(&strict).list(&Default::default()).await).0, 404);
    strict.register(Lamp::crd());
    create(&strict, "a").await;
}

async fn create_under(rule: &str) -> kube::Result<Lamp> {
    let mut crd = json!(Lamp::crd());
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["x-kubernetes-validations"] =
        json!([{ "rule": rule }]);
    let cluster = Cluster::new();
    cluster.register(serde_json::from_value(crd).unwrap());
    lamps(&cluster).create(&Default::default(), &lamp("a")).await
}

#[tokio::test(start_paused = true)]
async fn a_rule_holds_or_refuses_or_says_that_it_cannot_be_evaluated() {
    for rule in [
        "cel.bind(twice, self.watts * 2, twice == 80)",
        "[3, self.watts, 1].sortBy(it, -it) == [40, 3, 1]",
        "self.?watts.optMap(it, it + 1).value() == 41",
        "{'a': self.watts}.existsOne(key, it, key == 'a' && it == 40)",
    ] {
        create_under(rule).await.unwrap();
        assert_eq!(refusal(create_under(&format!("!({rule})")).await).0, 422, "{rule}");
    }
    let (code, message) = refusal(create_under("self.watts.unheardOf()").await);
    assert!(code == 501 && message.contains("self.watts.unheardOf()"), "{code} {message}");
}

#[tokio::test(start_paused = true)]
async fn a_client_may_do_what_its_rules_grant() {
    let cluster = Cluster::new();
    create(&cluster, "a").await;
    let rule =
        json!({ "apiGroups": ["embedded.example.com"], "resources": ["lamps/status"], "verbs": ["patch"] });
    let lamps = Api::<Lamp>::default_namespaced(
        cluster.client_with_rules([serde_json::from_value::<PolicyRule>(rule).unwrap()]),
    );
    let light = Patch::Merge(json!({ "status": { "lit": true } }));
    lamps.patch_status("a", &Default::default(), &light).await.unwrap();
    let (code, message) = refusal(lamps.patch("a", &Default::default(), &light).await);
    assert!(code == 403 && message.contains(r#"cannot patch resource "lamps""#), "{code} {message}");
}

/// Whether the example makes its Deployment, and reports that, with the rights in these manifests.
async fn gets_by_with(edit: impl Fn(String) -> String) -> bool {
    let cluster = Cluster::strict();
    let client = cluster.client_as("system", "webapp");
    let operator = Operator::new(client.clone(), "webapp")
        .controller(webapp::controller(client))
        .leader_election(Election::new());
    cluster.install(&edit(operator.manifests(&Manifests::new("system", "example.com/web:1")).unwrap()));
    tokio::spawn(operator.run_until(std::future::pending::<()>()));

    let apps = Api::<WebApp>::default_namespaced(cluster.client());
    let spec = WebAppSpec { image: "shop:1".into(), replicas: None, config_map: None };
    apps.create(&Default::default(), &WebApp::new("shop", spec)).await.unwrap();
    tokio::time::sleep(Duration::from_secs(60)).await;
    let deployment = Api::<Deployment>::default_namespaced(cluster.client()).get_opt("shop").await.unwrap();
    deployment.is_some() && apps.get("shop").await.unwrap().status.is_some()
}

#[tokio::test(start_paused = true)]
async fn a_test_shows_whether_the_generated_roles_suffice() {
    assert!(gets_by_with(|manifests| manifests).await);
    assert!(!gets_by_with(|manifests| manifests.replace("deployments", "daemonsets")).await);
}

#[test]
fn each_layer_imports_only_from_those_before_it() {
    const LAYERS: [&str; 7] = ["protocol", "schema", "kinds", "merge", "rules", "storage", "server"];
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../reconciler-core/src/testing/cluster");
    for (index, layer) in LAYERS.iter().enumerate() {
        let mut paths = vec![root.join(layer)];
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
                continue;
            }
            let source = fs::read_to_string(&path).unwrap();
            let later = LAYERS[index + 1..].iter().find(|later| source.contains(&format!("{later}::")));
            assert_eq!(later, None, "{}", path.display());
        }
    }
}

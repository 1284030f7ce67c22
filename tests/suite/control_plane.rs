//! What other tests take for granted about `tests/control-plane`.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Resource, api::ObjectMeta};
use reconciler_tests::{PrivatePlane, World, client_from, kubectl, scenario};
use serde_json::Value;

fn config_map(name: &str) -> ConfigMap {
    ConfigMap { metadata: ObjectMeta { name: Some(name.into()), ..Default::default() }, ..Default::default() }
}

scenario!(gc: garbage_is_collected);
async fn garbage_is_collected(world: World) {
    let owner = world.create(&config_map("owner")).await;
    let mut child = config_map("child");
    child.metadata.owner_references = Some(vec![owner.owner_ref(&()).unwrap()]);
    world.create(&child).await;
    world.delete::<ConfigMap>("owner").await;
    world.gone::<ConfigMap>("child").await;
}

#[tokio::test]
#[ignore = "needs a control plane: use tests/run"]
async fn a_private_plane_keeps_its_data_over_a_restart_and_audits_the_operator() {
    let plane = PrivatePlane::start(&["--audit", "--no-gc"]).await;
    let api = Api::<ConfigMap>::default_namespaced(client_from(&plane.operator_kubeconfig()).await);
    let created = api.create(&Default::default(), &config_map("kept")).await.unwrap();

    plane.restart_api_server().await;
    assert_eq!(api.get("kept").await.unwrap(), created);
    let listed = kubectl(&plane.kubeconfig()).await.args(["get", "configmap/kept", "-oname"]).output().await;
    assert_eq!(listed.unwrap().stdout, b"configmap/kept\n");

    reconciler_tests::eventually_ok("the operator's requests in the audit log", async || {
        let log = std::fs::read_to_string(plane.audit_log()).unwrap();
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let verbs: Vec<_> = entries.map(|entry| entry["verb"].clone()).collect();
        if verbs == ["create", "get"] { Ok(()) } else { Err(format!("it has {verbs:?}")) }
    })
    .await;
}

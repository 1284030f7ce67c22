//! Children that the server refuses.

use k8s_openapi::api::{
    core::v1::{ConfigMap, Namespace, Pod, ResourceQuota},
    rbac::v1::{PolicyRule, Role, RoleBinding},
};
use kube::{Api, api::Patch};
use reconciler_core::{Manifests, Operator, Watch};
use reconciler_tests::{
    Running, World, scenario,
    scripted::{Widget, controller, run},
    shared_kubeconfig,
};
use serde_json::{Value, json};

use super::{failure, hook, job, object, owning_maps, parent};
use crate::{
    controller::{existing, ready},
    operator::account::{client_of, kubectl_apply},
};

scenario!(real: a_quota_shows_in_the_owners_status);
async fn a_quota_shows_in_the_owners_status(world: World) {
    existing(&world, &["a"]).await;
    let none = json!({"configmaps": "0"});
    world
        .create::<ResourceQuota>(&object(json!({"metadata": {"name": "tight"}, "spec": {"hard": none}})))
        .await;
    world.patch_status::<ResourceQuota>("tight", json!({"hard": none, "used": none})).await;
    let _running = owning_maps(&world, &parent());
    let message = failure(&world, "ChildFailed").await;
    let child = format!("cannot apply ConfigMap {}/child", world.namespace);
    assert!(message.starts_with(&child) && message.contains("exceeded quota: tight"), "{message}");
    world.delete::<ResourceQuota>("tight").await;
    ready(&world, "a").await;
    world.get::<ConfigMap>("child").await;
}

scenario!(real: a_denial_by_admission_shows_in_the_owners_status);
async fn a_denial_by_admission_shows_in_the_owners_status(world: World) {
    existing(&world, &["a"]).await;
    let policy = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    let namespaces = Api::<Namespace>::all(world.client.clone());
    namespaces.patch(&world.namespace, &Default::default(), &Patch::Merge(policy)).await.unwrap();
    let script = hook!(|widget, ctx| {
        let spec = job("", "work").spec.and_then(|spec| spec.template.spec);
        ctx.create_for("work", Pod { spec, ..Default::default() }).await?;
    });
    let _running = run(controller::<Widget>(&world, script).owns(Watch::<Pod>::new()));
    let message = failure(&world, "ChildFailed").await;
    let child = format!("cannot create Pod {}/a-", world.namespace);
    assert!(message.starts_with(&child) && message.contains("violates PodSecurity"), "{message}");
}

scenario!(real: manifests_say_what_an_owner_of_roles_needs_and_that_suffices);
async fn manifests_say_what_an_owner_of_roles_needs_and_that_suffices(world: World) {
    const RBAC: &str = "rbac.authorization.k8s.io";
    existing(&world, &["a"]).await;
    let script = hook!(|widget, ctx| {
        let (metadata, rule) =
            (json!({"name": "reader"}), json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}));
        ctx.apply::<Role>(object(json!({"metadata": metadata, "rules": [rule]}))).await?;
        let role = json!({"apiGroup": RBAC, "kind": "Role", "name": "reader"});
        ctx.apply::<RoleBinding>(object(json!({"metadata": metadata, "roleRef": role}))).await?;
    });
    let operator = |world: &World| {
        let owning = controller::<Widget>(world, script.clone()).owns(Watch::<Role>::new());
        Operator::new(world.operator.clone(), "granter").controller(owning.owns(Watch::<RoleBinding>::new()))
    };
    let deploy = async |settings: &Manifests| {
        let yaml = operator(&world).manifests(settings).unwrap();
        let mut documents: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
        documents.retain(|it| it["kind"] != "CustomResourceDefinition" && it["kind"] != "Deployment");
        kubectl_apply(&shared_kubeconfig(), &serde_saphyr::to_string_multiple(&documents).unwrap()).await;
        let role = documents.iter().find(|it| it["kind"] == "Role").unwrap();
        role["metadata"]["annotations"]["genreconciler/warning"].as_str().map(str::to_owned)
    };
    let settings = Manifests::new(&world.namespace, "granter:1");
    assert!(deploy(&settings).await.unwrap().contains("escalate and bind"));
    let account = client_of(&shared_kubeconfig(), &world.namespace, "granter").await;
    let as_account = operator(&World { operator: account, ..world.clone() });
    let _running = Running::start(|stop| as_account.run_until(stop));
    assert!(failure(&world, "ChildFailed").await.contains("not currently held"));

    let rule: PolicyRule =
        object(json!({"apiGroups": [RBAC], "resources": ["roles"], "verbs": ["escalate", "bind"]}));
    assert_eq!(deploy(&settings.rule_in(&world.namespace, rule)).await, None);
    ready(&world, "a").await;
}

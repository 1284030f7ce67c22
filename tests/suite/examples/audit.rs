use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use reconciler_examples::audit;
use reconciler_tests::{Running, World, scenario};
use serde_json::{from_value, json};

scenario!(a_deleted_deployment_leaves_a_record);
async fn a_deleted_deployment_leaves_a_record(world: World) {
    let controller = audit::controller(world.operator.clone(), &world.namespace);
    let running = Running::start(|stop| controller.run_until(stop));
    let labels = json!({audit::LABEL.0: audit::LABEL.1});
    let pod =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "shop:1"}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": pod});
    world
        .create::<Deployment>(
            &from_value(json!({"metadata": {"name": "shop", "labels": labels}, "spec": spec})).unwrap(),
        )
        .await;
    world.until("shop-audit", "written", |_: &ConfigMap| true).await;

    world.delete::<Deployment>("shop").await;
    world.gone::<Deployment>("shop").await;
    let record = world.get::<ConfigMap>("shop-audit").await;
    assert_eq!(json!(record.data), json!({"state": "deleted", "images": "shop:1"}));
    running.stop().await;
}

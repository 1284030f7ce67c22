//! The events of a pass.

use k8s_openapi::api::events::v1::Event;
use kube::Api;
use tokio::time::Instant;

use super::fixtures::*;

scenario!(events_name_the_object_and_the_controller);
async fn events_name_the_object_and_the_controller(world: World) {
    let _running = start::<Widget>(&world, &Widget::script()).await;
    let widget = create(&world, &[]).await;

    let event = world.event(A, "FinalizerUpdate").await;
    assert_eq!(
        (event.type_.unwrap(), event.note.unwrap()),
        ("Normal".into(), r#"Updated "a" finalizers"#.into())
    );
    assert_eq!(event.reporting_controller.as_deref(), Some("widget-controller"));
    let regarding = event.regarding.unwrap();
    assert_eq!((regarding.kind.as_deref(), regarding.uid), (Some("Widget"), widget.uid()));
}

scenario!(events_that_hang_never_hold_up_a_pass);
async fn events_that_hang_never_hold_up_a_pass(world: World) {
    let hung = world.faults.on(Requests::of::<Event>().writes()).hang();
    let _running = start::<Widget>(&world, &Widget::script()).await;
    let began = Instant::now();
    create(&world, &[]).await;
    ready(&world).await;
    eventually("an event", async || hung.hits() > 0).await;

    world.delete::<Widget>(A).await;
    world.gone::<Widget>(A).await;
    // A pass that waited would go on at the request's deadline. A paused clock moves only for such waits.
    assert!(world.is_real() || began.elapsed() < Duration::from_secs(1), "it took {:?}", began.elapsed());
}

#[derive(CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "tests.example.com", version = "v1", kind = "Region", status = "WidgetStatus")]
#[reconciler(conditions)]
struct RegionSpec {}

scenario!(a_cluster_scoped_object_records_an_event_and_lives_its_life);
async fn a_cluster_scoped_object_records_an_event_and_lives_its_life(world: World) {
    let script = Script::<Region>::new().on(Reconcile, |_, ctx, _| {
        ctx.event("Opened", "the region is open");
        Box::pin(async { Ok(Outcome::Done) })
    });
    world.install::<Region>().await;
    let (name, own) = (world.namespace.clone(), world.namespace.clone());
    let _running = run(
        Region::controller(world.operator.clone(), script.clone()).filter(move |it| it.name_any() == own)
    );
    let regions = Api::<Region>::all(world.client.clone());
    regions.create(&Default::default(), &named(&name)).await.unwrap();

    let in_default = World { namespace: "default".into(), ..world.clone() };
    assert_eq!(in_default.event(&name, "Opened").await.note.as_deref(), Some("the region is open"));

    regions.delete(&name, &Default::default()).await.unwrap();
    eventually("the region to be gone", async || regions.get_opt(&name).await.unwrap().is_none()).await;
    assert_eq!(script.count(Finalize, &name), 1);
}

//! Children with generated names.

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use reconciler_core::{Watch, testing::Requests};
use reconciler_tests::{
    World, scenario,
    scripted::{Widget, controller, run},
};

use super::{hook, job};
use crate::controller::{existing, ready, resize};

scenario!(there_is_one_child_for_a_purpose_whatever_is_lost);
async fn there_is_one_child_for_a_purpose_whatever_is_lost(world: World) {
    let long = "long.".repeat(40) + "name";
    existing(&world, &["a", &long]).await;
    world.faults.watches(Requests::of::<Job>()).hold();
    world.faults.on(Requests::of::<Job>().writes()).once().lose_reply();
    let script = hook!(|widget, ctx| {
        let mut work = job("", "work");
        work.metadata.generate_name = (widget.name_any() == "a").then(|| "migrate-".into());
        let work = ctx.create_for(&format!("size {}", widget.spec.size), work).await?;
        widget.state_mut().note = Some(work.name_any());
        ctx.prune::<Job>().await?;
    });
    let start = || run(controller::<Widget>(&world, script.clone()).owns(Watch::<Job>::new()));
    let count = async || world.api::<Job>().list(&Default::default()).await.unwrap().items.len();
    let running = start();
    let first = ready(&world, "a").await.state().note.unwrap();
    assert!(first.starts_with("migrate-"), "{first}");
    assert_eq!(ready(&world, &long).await.state().note.unwrap().len(), 63);
    running.crash().await;
    assert_eq!(count().await, 2);

    let _running = start();
    resize(&world, "a", 1).await;
    assert_ne!(ready(&world, "a").await.state().note.unwrap(), first);
    world.gone::<Job>(&first).await;
    assert_eq!(count().await, 2);
}

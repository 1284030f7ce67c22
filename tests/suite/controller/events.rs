//! Events that hooks record, and the name that they go by.

use k8s_openapi::api::events::v1::Event;
use kube::ResourceExt;
use reconciler_core::{prelude::*, testing::Requests};
use reconciler_tests::{
    World, eventually, scenario,
    scripted::{Hook, Widget, build, controller, run, start},
};

use super::{existing, ready};

scenario!(events_carry_the_hooks_reason_and_the_agents_name);
async fn events_carry_the_hooks_reason_and_the_agents_name(world: World) {
    existing(&world, &["a"]).await;
    let script = Widget::script().on(Hook::Reconcile, |_, ctx, _| {
        Box::pin(async move {
            ctx.event("Sanded", "it is smooth");
            ctx.warning("LowOnPaint", "one tin is left");
            Err(Failure::from("the brush broke").reason("NoBrush").permanent())
        })
    });
    let _running = run(controller::<Widget>(&world, script).agent("painter"));
    for (reason, type_, note) in [
        ("Sanded", "Normal", "it is smooth"),
        ("LowOnPaint", "Warning", "one tin is left"),
        ("NoBrush", "Warning", "the brush broke"),
    ] {
        let event = world.event("a", reason).await;
        let fields = [event.type_, event.note, event.reporting_controller].map(Option::unwrap);
        assert_eq!(fields, [type_, note, "painter"]);
    }
    let widget = world.get::<Widget>("a").await;
    assert!(widget.managed_fields().iter().any(|entry| entry.manager.as_deref() == Some("painter")));
}

scenario!(a_thousand_equal_warnings_are_one_series_and_crowd_out_no_other);
async fn a_thousand_equal_warnings_are_one_series_and_crowd_out_no_other(world: World) {
    existing(&world, &["a"]).await;
    let script = Widget::script().on(Hook::Reconcile, |widget, ctx, _| {
        Box::pin(async move {
            for _ in 0..1000 {
                ctx.warning("Again", "the same");
                tokio::task::yield_now().await;
            }
            ctx.warning("Different", "news");
            build(widget)
        })
    });
    let _running = start::<Widget>(&world, &script).await;
    ready(&world, "a").await;
    world.event("a", "Different").await;
    let count = async || world.event("a", "Again").await.series.map(|series| series.count);
    eventually("the whole series", async || count().await == Some(1000)).await;
    let events = world.events("a").await;
    assert_eq!(events.iter().filter(|event| event.reason.as_deref() == Some("Again")).count(), 1);
    assert!(world.faults.log(&Requests::of::<Event>()).len() < 20);
}

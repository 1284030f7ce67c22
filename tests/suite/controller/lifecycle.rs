//! Starting, stopping and replaying.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::core::Selector;
use reconciler_core::{Controller, Operator, Watch, prelude::*, testing::Requests};
use reconciler_tests::{
    Running, World, eventually, run_embedded, scenario,
    scripted::{Hook, Widget, build, controller, named, run, start},
};
use tokio::{runtime::Handle, time::Instant};

use super::{existing, ready, resize, sent, status_writes, watch_on};

scenario!(a_shutdown_lets_running_passes_end_and_starts_no_other);
async fn a_shutdown_lets_running_passes_end_and_starts_no_other(world: World) {
    existing(&world, &["a", "b"]).await;
    let script = Widget::script();
    let hook = script.hold(Hook::Reconcile, "a");
    let mut running = start::<Widget>(&world, &script).await;
    hook.reached(1).await;
    running.signal();
    eventually("the signal to arrive", async || !world.logs.containing("stopping").is_empty()).await;
    assert!(!running.has_ended());
    hook.open();
    running.ended().await.unwrap();
    assert!(world.get::<Widget>("a").await.is_ready());
    assert_eq!(sent::<Widget>(&world), ["patch a -> 200", "patch a/status -> 200"]);
}

scenario!(a_hook_that_outlasts_the_grace_is_cancelled_and_its_status_stored);
async fn a_hook_that_outlasts_the_grace_is_cancelled_and_its_status_stored(world: World) {
    existing(&world, &["a"]).await;
    let script = Widget::script().on(Hook::Reconcile, |widget, _, _| {
        widget.state_mut().id = Some("made".into());
        Box::pin(std::future::pending())
    });
    let operator = Operator::from(controller::<Widget>(&world, script.clone()))
        .shutdown_grace(Duration::from_millis(50));
    let running = Running::start(|stop| operator.run_until(stop));
    script.reached(Hook::Reconcile, "a", 1).await;
    running.stop().await;
    world.until("a", "given its id", |widget: &Widget| widget.state().id.is_some()).await;
}

scenario!(a_shutdown_does_not_wait_for_a_server_that_is_away);
async fn a_shutdown_does_not_wait_for_a_server_that_is_away(world: World) {
    let away = world.faults.on(Requests::all()).hang();
    let running = start::<Widget>(&world, &Widget::script()).await;
    eventually("a request", async || away.hits() > 0).await;
    let asked = Instant::now();
    running.stop().await;
    // One that waited would end at the request's deadline. A paused clock moves only for such waits.
    assert!(world.is_real() || asked.elapsed() < Duration::from_secs(1), "it took {:?}", asked.elapsed());
}

scenario!(dropping_the_controller_ends_every_task);
async fn dropping_the_controller_ends_every_task(world: World) {
    existing(&world, &["a"]).await;
    let alive = Arc::new(());
    let held = alive.clone();
    let script = Widget::script().on(Hook::Reconcile, move |_, _, _| {
        Box::pin(async move {
            let _held = held;
            std::future::pending().await
        })
    });
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let tasks_before = tasks();
    let running = run(controller::<Widget>(&world, script.clone()).owns(Watch::<ConfigMap>::new()));
    script.reached(Hook::Reconcile, "a", 1).await;
    let watches = [watch_on::<Widget>(&world).await, watch_on::<ConfigMap>(&world).await];
    drop((script, running));
    eventually("the hooks to be dropped", async || Arc::strong_count(&alive) == 1).await;
    eventually("the watches to close", async || watches.iter().all(|watch| watch.open() == 0)).await;
    // A real client keeps a task for each idle connection.
    if !world.is_real() {
        eventually("the tasks to end", async || tasks() == tasks_before).await;
    }
}

scenario!(embedded: a_setting_that_cannot_work_is_named_before_any_request);
async fn a_setting_that_cannot_work_is_named_before_any_request(world: World) {
    type Mistake = fn(Controller<Widget>) -> Controller<Widget>;
    let mistakes: [(Mistake, &str); 13] = [
        (|it| it.workers(0), "workers"),
        (|it| it.pass_timeout(Duration::ZERO), "pass_timeout"),
        (|it| it.resync(Duration::ZERO), "resync"),
        (|it| it.backoff(Duration::ZERO, Duration::MAX), "backoff"),
        (|it| it.backoff(Duration::MAX, Duration::from_secs(1)), "backoff"),
        (|it| it.agent("two words"), "agent"),
        (|it| it.field_manager(""), "field manager"),
        (|it| it.finalizer("a/b/c"), "finalizer"),
        (|it| it.namespace("a/../b"), "is no namespace"),
        (|it| it.class("blue"), "class = "),
        (|it| it.labels(Selector::from_iter([("tier", "web,x=y")])), "label value"),
        (|it| it.server_labels(Selector::from_iter([("a b", "c")])), "\"a b\""),
        (|it| it.reads(Watch::<ConfigMap>::new().namespace("")), "is no namespace"),
    ];
    for (mistake, named) in mistakes {
        let error = run(mistake(controller::<Widget>(&world, Widget::script()))).ended().await.unwrap_err();
        assert!(error.contains(named), "{error}");
    }
    assert!(world.faults.log(&Requests::all()).is_empty());
}

scenario!(the_largest_settings_overflow_nothing);
async fn the_largest_settings_overflow_nothing(world: World) {
    existing(&world, &["a", "b"]).await;
    let script = Widget::script().reconcile(|widget, _| match widget.metadata.name.as_deref() {
        Some("a") => Err("no".into()),
        _ => build(widget).and(Ok(Outcome::Requeue(Duration::MAX))),
    });
    let endless = controller::<Widget>(&world, script)
        .workers(usize::MAX)
        .resync(Duration::MAX)
        .pass_timeout(Duration::MAX)
        .backoff(Duration::MAX, Duration::MAX);
    let running =
        Running::start(|stop| Operator::from(endless).shutdown_grace(Duration::MAX).run_until(stop));
    ready(&world, "b").await;
    resize(&world, "b", 1).await;
    ready(&world, "b").await;
    running.stop().await;
}

scenario!(a_field_selector_that_the_server_rejects_ends_the_controller);
async fn a_field_selector_that_the_server_rejects_ends_the_controller(world: World) {
    existing(&world, &[]).await;
    let running = run(controller::<Widget>(&world, Widget::script()).server_fields("spec.size=1"));
    let error = running.ended().await.unwrap_err();
    assert!(error.contains("check its selectors") && error.contains("spec.size"), "{error}");
}

/// Every request of a run with failures, children, events and a relist: its time, address and body.
fn transcript(seed: u64) -> Vec<String> {
    let mut lines = Vec::new();
    run_embedded(async |world: World| {
        let (names, began) = (["a", "b", "c", "d", "e"], Instant::now());
        existing(&world, &names).await;
        world.faults.on(status_writes("c")).nth(1).lose_reply();
        let script = Widget::script().on(Hook::Reconcile, |widget, ctx, earlier| {
            Box::pin(async move {
                ctx.apply(named::<ConfigMap>(widget.metadata.name.as_ref().unwrap())).await?;
                widget.state_mut().note = Some(ctx.now().to_string());
                if earlier < 6 { Err("no".into()) } else { build(widget) }
            })
        });
        let controller = controller::<Widget>(&world, script).workers(3).owns(Watch::<ConfigMap>::new());
        let operator = Operator::from(controller).replayable(Timestamp::UNIX_EPOCH, seed);
        let running = Running::start(|stop| operator.run_until(stop));
        watch_on::<Widget>(&world).await.expire();
        for name in names {
            ready(&world, name).await;
            world.delete::<Widget>(name).await;
            world.gone::<Widget>(name).await;
        }
        running.stop().await;
        for it in world.faults.log(&Requests::all()) {
            lines.push(format!("{:?} {it} {} {:?}", it.sent_at() - began, it.uri, it.body));
        }
    });
    lines
}

#[test]
fn a_seed_replays_the_same_requests() {
    let first = transcript(1);
    assert!(first.len() > 50);
    assert_eq!(first, transcript(1));
    assert_ne!(first, transcript(2));
}

//! A pass never sees an object older than our last write to it.

use std::time::Duration;

use kube::{Client, client::Body};
use reconciler_core::{
    prelude::*,
    testing::{Requests, Verb},
};
use reconciler_tests::{
    World, eventually, scenario,
    scripted::{Hook, Script, Widget, build, controller, run, start},
};
use serde_json::json;

use super::{drop_bookmarks, existing, passes, ready, resize, sent, status_writes, watch_on, widgets};

/// Takes four passes, each of which adds a tag.
fn stepwise() -> Script<Widget> {
    Widget::script().reconcile(|widget, _| match widget.state().tags.len() {
        3 => build(widget),
        step => {
            widget.state_mut().tags.push(step.to_string());
            Ok(Outcome::Requeue(Duration::from_millis(1)))
        }
    })
}

fn steps_seen(script: &Script<Widget>) -> Vec<usize> {
    script.calls(Hook::Reconcile, "a").iter().map(|call| call.object.state().tags.len()).collect()
}

scenario!(a_lagging_watch_shows_no_pass_an_older_object);
async fn a_lagging_watch_shows_no_pass_an_older_object(world: World) {
    existing(&world, &["a"]).await;
    let lag = world.faults.watches(Requests::of::<Widget>()).delay(Duration::from_secs(1));
    let script = stepwise();
    let _running = start::<Widget>(&world, &script).await;
    ready(&world, "a").await;
    script.settle(&world).await;
    assert!(lag.hits() >= 5);
    assert_eq!(steps_seen(&script), [0, 1, 2, 3]);
    assert_eq!(sent::<Widget>(&world)[1..], ["patch a/status -> 200"; 4]);
}

scenario!(a_write_of_unknown_outcome_is_followed_by_a_get);
async fn a_write_of_unknown_outcome_is_followed_by_a_get(world: World) {
    existing(&world, &["a"]).await;
    let _held = world.faults.watches(Requests::of::<Widget>()).hold();
    world.faults.on(status_writes("a")).once().lose_reply();
    let script = stepwise();
    let _running = start::<Widget>(&world, &script).await;
    ready(&world, "a").await;
    assert_eq!(steps_seen(&script), [0, 1, 2, 3]);
    assert_eq!(
        sent::<Widget>(&world)[1..4],
        ["patch a/status -> 200", "get a -> 200", "patch a/status -> 200"]
    );
}

/// A client to which the server's version `7` is `v7`, as an aggregated API server may have it.
fn with_opaque_versions(world: &World) -> Client {
    const PLAIN: &str = r#""resourceVersion":""#;
    const OPAQUE: &str = r#""resourceVersion":"v"#;
    async fn edit(body: Body, from: &str, to: &str) -> kube::Result<Body> {
        Ok(String::from_utf8_lossy(&body.collect_bytes().await?).replace(from, to).into_bytes().into())
    }
    world
        .faults
        .watches(Requests::all())
        .rewrite(|event| serde_json::from_str(&event.to_string().replace(PLAIN, OPAQUE)).ok());
    let server = world.operator.clone();
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let server = server.clone();
        async move {
            let (mut head, body) = request.into_parts();
            let uri = head.uri.to_string().replace("resourceVersion=v", "resourceVersion=");
            head.uri = uri.parse().unwrap();
            let request = http::Request::from_parts(head, edit(body, OPAQUE, PLAIN).await?);
            let (head, body) = server.send(request).await?.into_parts();
            let body = if uri.contains("watch=true") { body } else { edit(body, PLAIN, OPAQUE).await? };
            Ok::<_, kube::Error>(http::Response::from_parts(head, body))
        }
    });
    Client::new(service, "default")
}

scenario!(versions_without_order_cost_a_get_until_the_watch_shows_ours);
async fn versions_without_order_cost_a_get_until_the_watch_shows_ours(mut world: World) {
    existing(&world, &["a"]).await;
    world.operator = with_opaque_versions(&world);
    let held = world.faults.watches(Requests::of::<Widget>()).hold();
    let script = stepwise();
    let _running = run(controller::<Widget>(&world, script.clone()).events(false));
    ready(&world, "a").await;
    held.remove();
    script.settle(&world).await;
    assert_eq!(steps_seen(&script), [0, 1, 2, 3]);
    let gets = || world.faults.log(&widgets(Verb::Get).named("a")).len();
    assert_eq!(gets(), 3);

    resize(&world, "a", 1).await;
    ready(&world, "a").await;
    assert_eq!((passes(&world, &script, "a").await, gets()), (5, 3));
}

/// Shows the controller a state of `a` from a future that a restore of etcd has undone.
async fn show_lost_future(world: &World, script: &Script<Widget>, size: i64) {
    drop_bookmarks(world);
    let mut lost = ready(world, "a").await;
    script.settle(world).await;
    lost.metadata.resource_version = Some("999999999999".into());
    lost.spec.size = size;
    watch_on::<Widget>(world).await.inject(&json!({"type": "MODIFIED", "object": lost}));
    script.reached(Hook::Reconcile, "a", 2).await;
}

scenario!(a_list_after_a_restore_of_etcd_replaces_newer_versions);
async fn a_list_after_a_restore_of_etcd_replaces_newer_versions(world: World) {
    existing(&world, &["a"]).await;
    let script = Widget::script();
    let _running = start::<Widget>(&world, &script).await;
    show_lost_future(&world, &script, 0).await;
    watch_on::<Widget>(&world).await.expire();
    script.reached(Hook::Reconcile, "a", 3).await;
    resize(&world, "a", 2).await;
    assert_eq!(ready(&world, "a").await.state().id.unwrap(), "id-2");
}

scenario!(a_conflict_with_an_older_version_reveals_a_restore_of_etcd);
async fn a_conflict_with_an_older_version_reveals_a_restore_of_etcd(world: World) {
    existing(&world, &["a"]).await;
    let script = Widget::script();
    let _running = start::<Widget>(&world, &script).await;
    show_lost_future(&world, &script, 7).await;
    eventually("a second list", async || world.faults.log(&widgets(Verb::List)).len() >= 2).await;
    script.settle(&world).await;
    assert_eq!(ready(&world, "a").await.state().id.unwrap(), "id-0");
}

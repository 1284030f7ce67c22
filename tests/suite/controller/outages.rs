//! The API server is away, refuses, or falls silent.

use std::time::Duration;

use futures::{StreamExt, stream};
use kube::{ResourceExt, api::Patch};
use reconciler_core::testing::{Exchange, Requests, Verb};
use reconciler_tests::{
    PrivatePlane, World, eventually, eventually_ok, scenario,
    scripted::{Hook, Widget, controller, named, run, start},
};
use serde_json::json;

use super::{existing, gaps, ready, resize, status_writes, watch_on, widgets};

/// Waits for `count` of `requests`, and gives the pauses between them.
async fn pauses(world: &World, requests: &Requests, count: usize) -> Vec<Duration> {
    eventually("enough attempts", async || world.faults.log(requests).len() >= count).await;
    gaps(world.faults.log(requests)[..count].iter().map(Exchange::sent_at))
}

async fn assert_growing_pauses(world: &World, requests: &Requests) {
    let pauses = pauses(world, requests, 4).await;
    let least = [200, 400, 800].map(Duration::from_millis);
    assert!(pauses.iter().zip(&least).all(|(pause, least)| pause >= least), "{pauses:?}");
}

scenario!(a_server_that_is_away_at_the_start_is_waited_for_with_growing_pauses);
async fn a_server_that_is_away_at_the_start_is_waited_for_with_growing_pauses(world: World) {
    existing(&world, &["a"]).await;
    let away = world.faults.on(Requests::of::<Widget>()).disconnect();
    let _running = start::<Widget>(&world, &Widget::script()).await;
    assert_growing_pauses(&world, &widgets(Verb::List)).await;
    away.remove();
    ready(&world, "a").await;
}

scenario!(a_watch_resumes_without_a_list_when_the_server_is_back);
async fn a_watch_resumes_without_a_list_when_the_server_is_back(world: World) {
    existing(&world, &["a"]).await;
    let _running = start::<Widget>(&world, &Widget::script()).await;
    ready(&world, "a").await;
    let watch = watch_on::<Widget>(&world).await;
    let away = world.faults.on(Requests::all()).disconnect();
    world.faults.clear_log();
    watch.cut();
    resize(&world, "a", 1).await;
    assert_growing_pauses(&world, &widgets(Verb::Watch)).await;
    away.remove();
    ready(&world, "a").await;
    assert!(world.faults.log(&widgets(Verb::List)).is_empty());
}

scenario!(watches_that_keep_expiring_lead_to_lists_with_growing_pauses);
async fn watches_that_keep_expiring_lead_to_lists_with_growing_pauses(world: World) {
    existing(&world, &["a"]).await;
    let expired = world.faults.on(widgets(Verb::Watch)).fail(410);
    let _running = start::<Widget>(&world, &Widget::script()).await;
    assert_growing_pauses(&world, &widgets(Verb::List)).await;
    expired.remove();
    resize(&world, "a", 1).await;
    ready(&world, "a").await;
}

scenario!(retry_after_is_honoured_by_lists_watches_and_writes);
async fn retry_after_is_honoured_by_lists_watches_and_writes(world: World) {
    existing(&world, &["a"]).await;
    let asked = Duration::from_secs(2);
    let throttled = [widgets(Verb::List), widgets(Verb::Watch), status_writes("a")];
    for requests in &throttled {
        world.faults.on(requests.clone()).once().fail_with_retry_after(429, asked);
    }
    let _running = start::<Widget>(&world, &Widget::script()).await;
    ready(&world, "a").await;
    for requests in &throttled {
        assert!(pauses(&world, requests, 2).await[0] >= asked);
    }
}

// On a running clock these two would each take more than a minute.
scenario!(embedded: a_silent_watch_is_replaced, a_list_or_write_that_hangs_is_given_up);
async fn a_silent_watch_is_replaced(world: World) {
    existing(&world, &["a"]).await;
    let _running = start::<Widget>(&world, &Widget::script()).await;
    ready(&world, "a").await;
    assert_eq!(watch_on::<Widget>(&world).await.silence(), 1);
    resize(&world, "a", 1).await;
    ready(&world, "a").await;
}

async fn a_list_or_write_that_hangs_is_given_up(world: World) {
    existing(&world, &["a"]).await;
    let hung = [widgets(Verb::List), status_writes("a")].map(|it| world.faults.on(it).once().hang());
    let _running = start::<Widget>(&world, &Widget::script()).await;
    ready(&world, "a").await;
    assert_eq!(hung.map(|rule| rule.hits()), [1, 1]);
}

#[tokio::test]
#[ignore = "needs a control plane: use tests/run"]
async fn nothing_is_lost_when_the_api_server_restarts_under_load() {
    const OBJECTS: usize = 60;
    const LAST_SIZE: i64 = 4;
    let plane = PrivatePlane::start(&["--no-gc"]).await;
    let world = World::real(&plane.kubeconfig()).await;
    let script = Widget::script();
    world.install::<Widget>().await;
    let running = run(controller::<Widget>(&world, script.clone()).workers(8));
    let (api, names) = (world.api::<Widget>(), Vec::from_iter((0..OBJECTS).map(|n| format!("w{n}"))));
    let (doomed, kept) = names.split_at(OBJECTS / 3);
    for name in &names {
        world.create(&named::<Widget>(name)).await;
    }

    // The user retries too: each step is the same if it was carried out and only the reply was lost.
    let edit_all = async |size: i64| {
        let patch = Patch::Merge(json!({"spec": {"size": size}}));
        let edit = async |name: &String| {
            eventually_ok("an edit", async || api.patch(name, &Default::default(), &patch).await).await;
        };
        stream::iter(kept).for_each_concurrent(4, edit).await;
    };
    let load = async {
        for (size, batch) in (1..LAST_SIZE).zip(doomed.chunks(7)) {
            edit_all(size).await;
            for name in batch {
                ready(&world, name).await;
                let delete = async || match api.delete(name, &Default::default()).await {
                    Err(kube::Error::Api(status))
                        if status.message.contains(name.as_str()) && status.code == 404 =>
                    {
                        Ok(())
                    }
                    result => result.map(drop),
                };
                eventually_ok("a deletion", delete).await;
            }
        }
    };
    let restart = async {
        let under_way = || script.all_calls().iter().any(|call| call.object.spec.size > 0);
        eventually("the load to begin", async || under_way()).await;
        plane.restart_api_server().await;
    };
    tokio::join!(load, restart);
    edit_all(LAST_SIZE).await;

    for name in kept {
        let widget = ready(&world, name).await;
        assert_eq!(widget.finalizers(), [Widget::FINALIZER]);
        assert_eq!(widget.state().id, Some(format!("id-{LAST_SIZE}")));
    }
    for name in doomed {
        world.gone::<Widget>(name).await;
        assert_eq!(script.count(Hook::Finalize, name), 1, "{name}");
    }
    assert!(!world.logs.containing("cannot watch").is_empty(), "the restart went unnoticed");
    running.stop().await;
}

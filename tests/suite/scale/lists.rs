//! Long lists take few pages, since etcd walks all the keys that remain for each.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::Selector;
use reconciler_core::{
    Watch,
    testing::{Requests, Verb},
};
use reconciler_tests::{
    World, scenario,
    scripted::{Widget, controller, run},
};

use crate::{
    children::{hook, map, until_note},
    controller::existing,
};

/// The `limit` of each page by which a controller comes to see `count` ConfigMaps.
async fn pages(world: &World, count: usize) -> Vec<String> {
    existing(world, &["a"]).await;
    for n in 0..count {
        world.create(&map(&format!("map-{n}"), "")).await;
    }
    let script = hook!(|widget, ctx| {
        widget.state_mut().note = Some(ctx.list::<ConfigMap>(&Selector::default()).await?.len().to_string());
    });
    let _running = run(controller::<Widget>(world, script).reads(Watch::<ConfigMap>::new()));
    until_note(world, &count.to_string()).await;
    let pages = world.faults.log(&Requests::of::<ConfigMap>().verb(Verb::List));
    assert!(pages.iter().all(|page| page.parameter("resourceVersion").is_none()), "a page may be stale");
    pages.iter().filter_map(|page| page.parameter("limit")).collect()
}

scenario!(embedded: pages_grow, a_server_that_fails_a_large_page_gets_small_ones);
async fn pages_grow(world: World) {
    assert_eq!(pages(&world, 2600).await, ["500", "2000", "8000"]);
}

async fn a_server_that_fails_a_large_page_gets_small_ones(world: World) {
    let large = Requests::all().matching(|it| it.parameter("limit").is_some_and(|limit| limit.len() > 3));
    world.faults.on(large).fail(500);
    assert_eq!(pages(&world, 1100).await, ["500", "2000", "500", "500"]);
}

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use http_body::Frame;
use http_body_util::StreamBody;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{WatchEvent, WatchParams},
    client::Body,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use super::{Faults, Requests, Verb};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// A server that answers anything with an empty object, and a watch with what the test feeds it.
#[derive(Clone, Default)]
struct Server {
    seen: Arc<Mutex<Vec<String>>>,
    feed: Arc<Mutex<Option<mpsc::UnboundedSender<String>>>>,
}

impl Server {
    fn behind(faults: &Faults) -> (Self, Api<ConfigMap>) {
        let server = Self::default();
        let this = server.clone();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            this.note("served");
            let (feed, mut chunks) = mpsc::unbounded_channel();
            if request.uri().to_string().contains("watch=true") {
                *this.feed.lock() = Some(feed);
            } else {
                feed.send("{}".to_owned()).unwrap();
            }
            let frames = futures::stream::poll_fn(move |cx| chunks.poll_recv(cx))
                .map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::from(chunk))));
            std::future::ready(Ok::<_, Infallible>(http::Response::new(StreamBody::new(frames))))
        });
        (server, Api::default_namespaced(faults.wrap(Client::new(service, "home"))))
    }

    fn note(&self, what: &str) {
        self.seen.lock().push(what.to_owned());
    }

    fn send(&self, chunk: &str) {
        self.feed.lock().as_ref().unwrap().send(chunk.to_owned()).unwrap();
    }

    fn add(&self, name: &str) {
        self.send(&format!("{}\n", added(name)));
    }
}

fn added(name: &str) -> Value {
    json!({ "type": "ADDED", "object": { "metadata": { "name": name } } })
}

async fn watch(api: &Api<ConfigMap>) -> BoxStream<'static, String> {
    let events = api.watch(&WatchParams::default(), "0").await.unwrap();
    let names = events.map(|event| match event {
        Ok(WatchEvent::Added(object)) => object.name_any(),
        Ok(WatchEvent::Error(status)) => status.code.to_string(),
        Ok(other) => panic!("unexpected {other:?}"),
        Err(_) => "broken".to_owned(),
    });
    names.boxed()
}

async fn codes(api: &Api<ConfigMap>, count: usize) -> Vec<u16> {
    let mut codes = Vec::new();
    for _ in 0..count {
        codes.push(match api.get("a").await {
            Ok(_) => 200,
            Err(kube::Error::Api(status)) => status.code,
            Err(_) => 0,
        });
    }
    codes
}

#[tokio::test]
async fn a_rule_strikes_only_the_chosen_requests_until_it_is_removed() {
    let faults = Faults::new();
    let (server, api) = Server::behind(&faults);
    let maps = Requests::of::<ConfigMap>;
    for others in [
        Requests::of::<Secret>(),
        maps().writes(),
        maps().verb(Verb::List),
        maps().named("b"),
        maps().namespace("away"),
        maps().subresource("status"),
    ] {
        faults.on(others).fail(500);
    }
    let rule = faults.on(maps().verb(Verb::Get).namespace("home").named("a").main_resource()).fail(403);
    assert_eq!(codes(&api, 2).await, [403, 403]);
    rule.remove();
    assert_eq!(codes(&api, 1).await, [200]);
    assert_eq!((rule.hits(), server.seen.lock().len()), (2, 1));
}

#[tokio::test]
async fn rules_count_every_request_and_wait_their_turn() {
    let faults = Faults::new();
    let (_, api) = Server::behind(&faults);
    faults.on(Requests::all()).nth(1).fail(409);
    faults.on(Requests::all()).nth(1).fail(422);
    faults.on(Requests::all()).skip(4).times(2).disconnect();
    assert_eq!(codes(&api, 7).await, [200, 409, 422, 200, 0, 0, 200]);
}

#[tokio::test]
async fn retry_after_is_in_the_header_and_in_the_status() {
    let faults = Faults::new();
    let (_, api) = Server::behind(&faults);
    faults.on(Requests::all()).fail_with_retry_after(429, Duration::from_millis(1500));
    let Err(kube::Error::Api(status)) = api.get("a").await else { panic!("it was not refused") };
    assert_eq!((&*status.reason, status.details.unwrap().retry_after_seconds), ("TooManyRequests", 2));
    let response = api.into_client().send(http::Request::new(Body::empty())).await.unwrap();
    assert_eq!(response.headers()["retry-after"], "2");
}

#[test]
#[should_panic = "from 400 to 599, not with 200"]
fn a_code_that_is_no_error_is_refused() {
    Faults::new().on(Requests::all()).fail(200);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_reaches_the_server_and_a_hung_request_does_not() {
    let faults = Faults::new();
    let (server, api) = Server::behind(&faults);
    faults.on(Requests::all()).once().lose_reply();
    faults.on(Requests::all()).once().hang();
    assert_eq!(codes(&api, 1).await, [0]);
    assert!(timeout(HOUR, api.get("b")).await.is_err());
    assert_eq!(server.seen.lock().len(), 1);
    let log: Vec<_> = faults.log(&Requests::all()).iter().map(ToString::to_string).collect();
    assert_eq!(log, ["get configmaps home/a -> 200", "get configmaps home/b -> no answer"]);
    faults.clear_log();
    assert!(faults.log(&Requests::all()).is_empty());
}

#[tokio::test]
async fn steps_run_around_the_request() {
    let faults = Faults::new();
    let (server, api) = Server::behind(&faults);
    let (early, late) = (server.clone(), server.clone());
    faults.on(Requests::all()).after(|_| async move { late.note("after") });
    faults.on(Requests::all()).before(|request| async move { early.note(&request.to_string()) });
    api.get("a").await.unwrap();
    assert_eq!(*server.seen.lock(), ["get configmaps home/a", "served", "after"]);
}

#[tokio::test(start_paused = true)]
async fn each_event_lags_by_the_delay_from_its_own_arrival() {
    let faults = Faults::new();
    let (server, api) = Server::behind(&faults);
    let events = watch(&api).await;
    faults.watches(Requests::all()).delay(5 * SECOND);
    let start = Instant::now();
    let times = tokio::spawn(events.take(2).map(move |_| start.elapsed()).collect::<Vec<_>>());
    server.add("a");
    sleep(SECOND).await;
    server.add("b");
    assert_eq!(times.await.unwrap(), [5 * SECOND, 6 * SECOND]);
}

#[tokio::test(start_paused = true)]
async fn held_events_follow_in_order_once_the_rule_is_removed() {
    let faults = Faults::new();
    let (server, api) = Server::behind(&faults);
    let hold = faults.watches(Requests::all()).hold();
    let names = tokio::spawn(watch(&api).await.collect::<Vec<_>>());
    server.add("a");
    server.add("b");
    server.feed.lock().take();
    sleep(HOUR).await;
    assert!(!names.is_finished());
    hold.remove();
    assert_eq!(names.await.unwrap(), ["a", "b"]);
    assert_eq!(hold.hits(), 2);
}

#[tokio::test]
async fn events_are_injected_and_rewritten_whole_however_they_are_chunked() {
    let faults = Faults::new();
    let (server, api) = Server::behind(&faults);
    let events = watch(&api).await;
    let watches = faults.watches(Requests::all());
    watches.rewrite(|event| (event != added("dropped")).then(|| added("rewritten")));
    let text = format!("{}\n{}\n", added("dropped"), added("a"));
    server.send(&text[..9]);
    server.send(&text[9..]);
    server.feed.lock().take();
    assert_eq!(watches.inject(&added("injected")), 1);
    assert_eq!(events.collect::<Vec<_>>().await, ["injected", "rewritten"]);
}

#[tokio::test(start_paused = true)]
async fn open_watches_can_be_expired_cut_and_silenced_and_the_next_one_works() {
    let faults = Faults::new();
    let (server, api) = Server::behind(&faults);
    let watches = faults.watches(Requests::of::<ConfigMap>());

    let events = watch(&api).await;
    assert_eq!((faults.watches(Requests::of::<Secret>()).cut(), watches.expire()), (0, 1));
    assert_eq!(events.collect::<Vec<_>>().await, ["410"]);

    let events = watch(&api).await;
    assert_eq!(watches.cut(), 1);
    assert_eq!(events.collect::<Vec<_>>().await, ["broken"]);

    let mut silent = watch(&api).await;
    server.add("unheard");
    assert_eq!(watches.silence(), 1);
    assert!(timeout(HOUR, silent.next()).await.is_err());

    let mut events = watch(&api).await;
    server.add("a");
    assert_eq!((events.next().await.unwrap(), watches.open()), ("a".to_owned(), 2));
}

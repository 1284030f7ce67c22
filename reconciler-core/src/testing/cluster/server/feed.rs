//! The end of a watch that the response body pulls from.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::state::Server;
use crate::{
    clock::after,
    testing::cluster::{
        protocol::object::Object,
        storage::{view::View, watcher::event_line},
    },
};

pub(crate) const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Feed {
    pub(crate) backlog: Vec<Bytes>,
    pub(crate) lines: mpsc::Receiver<Bytes>,
    pub(crate) view: View,
    pub(crate) since: u64,
    pub(crate) next_bookmark: Instant,
    pub(crate) end: Instant,
}

impl Feed {
    pub(crate) fn into_lines(mut self, server: Arc<Mutex<Server>>) -> impl Stream<Item = Bytes> {
        let backlog = stream::iter(std::mem::take(&mut self.backlog));
        backlog.chain(stream::unfold((self, server), |(mut feed, server)| async move {
            Some((feed.next(&server).await?, (feed, server)))
        }))
    }

    async fn next(&mut self, server: &Mutex<Server>) -> Option<Bytes> {
        loop {
            if Instant::now() >= self.end {
                self.lines.close();
            }
            tokio::select! {
                biased;
                line = self.lines.recv() => return line,
                () = sleep_until(self.next_bookmark.min(self.end)) => {}
            }
            if self.end <= self.next_bookmark {
                return None;
            }
            // Under the lock nothing is being sent, so a bookmark cannot overtake a change.
            let server = server.lock();
            match self.lines.try_recv() {
                Ok(line) => return Some(line),
                Err(mpsc::error::TryRecvError::Disconnected) => return None,
                Err(mpsc::error::TryRecvError::Empty) => self.next_bookmark = after(BOOKMARK_INTERVAL),
            }
            if server.store.revision() >= self.since {
                return Some(bookmark(&self.view, server.store.revision(), false));
            }
        }
    }
}

pub(crate) fn bookmark(view: &View, revision: u64, ends_initial_events: bool) -> Bytes {
    let (api_version, kind) = view.type_names();
    let mut object = json!({ "apiVersion": api_version, "kind": kind, "metadata": { "resourceVersion": revision.to_string() } });
    if ends_initial_events {
        object.meta_mut().set("annotations", json!({ "k8s.io/initial-events-end": "true" }));
    }
    event_line("BOOKMARK", object.to_string().as_bytes())
}

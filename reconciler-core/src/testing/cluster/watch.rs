//! Watches. The store pushes each change to a `Watcher`; the response body pulls from its `Feed`.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    object::Object,
    refusal::{Refusal, Result},
    reply::{Reply, View},
    request::Call,
    selector::Selector,
    server::{Server, Target},
    store::{Change, HISTORY, Key, Stored},
};
use crate::clock::after;

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Watcher {
    prefix: String,
    selector: Selector,
    view: View,
    since: u64,
    lines: mpsc::Sender<Bytes>,
}

impl Watcher {
    /// Returns whether the watch goes on. One whose reader has fallen far behind ends, as on a real server.
    pub(super) fn tell(&self, change: &Change) -> bool {
        self.line_for(change).is_none_or(|line| self.lines.try_send(line).is_ok())
    }

    pub(super) fn is_open(&self) -> bool {
        !self.lines.is_closed()
    }

    pub(super) fn resource(&self) -> &str {
        &self.view.kind.resource
    }

    fn line_for(&self, change: &Change) -> Option<Bytes> {
        if change.revision <= self.since || !change.key.as_str().starts_with(&self.prefix) {
            return None;
        }
        let selected = |stored: &&Stored| self.selector.matches(&stored.value);
        match (change.before.as_deref().filter(selected), change.after.as_deref().filter(selected)) {
            (None, None) => None,
            (None, Some(after)) => Some(line("ADDED", &self.view.show(after))),
            (Some(_), Some(after)) => Some(line("MODIFIED", &self.view.show(after))),
            (Some(before), None) => {
                let last =
                    before.edited(|it| it.meta_mut().set("resourceVersion", change.revision.to_string()));
                Some(line("DELETED", &self.view.show(&last)))
            }
        }
    }
}

pub(super) struct Feed {
    backlog: Vec<Bytes>,
    lines: mpsc::Receiver<Bytes>,
    view: View,
    since: u64,
    next_bookmark: Instant,
    end: Instant,
}

impl Feed {
    pub(super) fn into_lines(mut self, server: Arc<Mutex<Server>>) -> impl Stream<Item = Bytes> {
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

impl Server {
    pub(super) fn watch(&mut self, target: &Target, call: &Call) -> Result<Reply> {
        let streams_list = call.flag("sendInitialEvents");
        let chooses = !call.option("sendInitialEvents").is_empty();
        if call.option("resourceVersionMatch") != if chooses { "NotOlderThan" } else { "" } {
            let message = "a watch takes sendInitialEvents and resourceVersionMatch=NotOlderThan together or not at all";
            return Err(Refusal::unprocessable(message));
        }
        let version = call.number::<u64>("resourceVersion")?.filter(|&version| version > 0);
        let timeout = call.number("timeoutSeconds")?.filter(|&seconds| seconds > 0).map(Duration::from_secs);
        let bookmarks = call.flag("allowWatchBookmarks");
        let (view, latest) = (target.view(call), self.store.revision());
        let (sender, lines) = mpsc::channel(HISTORY);
        let watcher = Watcher {
            prefix: Key::prefix(&target.kind.resource, target.namespace),
            selector: Selector::parse(&target.kind, call)?,
            view: view.clone(),
            since: version.filter(|_| !streams_list).unwrap_or(latest),
            lines: sender,
        };
        let since = watcher.since;
        let backlog = if let Some(version) = version.filter(|&version| streams_list && version > latest) {
            Err(Refusal::not_reached(version, latest).retry_soon())
        } else if streams_list || (version.is_none() && !chooses) {
            let present = self.store.under(&watcher.prefix).filter(|it| watcher.selector.matches(&it.value));
            let end = (streams_list && bookmarks).then(|| bookmark(&view, latest, true));
            Ok(present.map(|stored| line("ADDED", &view.show(stored))).chain(end).collect())
        } else {
            let missed = self.store.changes_since(watcher.since);
            missed.map(|changes| changes.filter_map(|change| watcher.line_for(change)).collect())
        };
        if backlog.is_ok() {
            self.store.subscribe(watcher);
        }
        Ok(Reply::Watch(Feed {
            backlog: backlog
                .unwrap_or_else(|gone| vec![line("ERROR", gone.to_status().to_string().as_bytes())]),
            lines,
            view,
            since,
            next_bookmark: after(if bookmarks { BOOKMARK_INTERVAL } else { Duration::MAX }),
            end: timeout.map_or_else(|| after(Duration::MAX), after),
        }))
    }
}

fn bookmark(view: &View, revision: u64, ends_initial_events: bool) -> Bytes {
    let (api_version, kind) = view.type_names();
    let mut object = json!({ "apiVersion": api_version, "kind": kind, "metadata": { "resourceVersion": revision.to_string() } });
    if ends_initial_events {
        object.meta_mut().set("annotations", json!({ "k8s.io/initial-events-end": "true" }));
    }
    line("BOOKMARK", object.to_string().as_bytes())
}

/// kube reads a raw object only if `type` comes first.
fn line(event: &str, object: &[u8]) -> Bytes {
    [br#"{"type":""#, event.as_bytes(), br#"","object":"#, object, b"}\n"].concat().into()
}

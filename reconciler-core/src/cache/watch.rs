//! Lists and watches a scope for as long as the process runs.
//!
//! kube's `watcher` cannot feed this cache: it hides the versions of lists and bookmarks, by which
//! replies are ordered, never lists again if a watch is refused with 410, and reopens a watch that
//! the server keeps closing without a pause.

use std::{convert::Infallible, io, pin::pin, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{AsyncBufReadExt, TryStreamExt};
use http_body_util::BodyExt;
use kube::{
    Client,
    api::{ListParams, WatchParams},
    core::Status,
};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::{Cache, Change, Health, Notice};
use crate::{
    api::{Compact, RawObject, Version, open, retry_after, within},
    clock::Dice,
    outcome::describe,
};

const PAGE_SIZE: u32 = 500;
/// A little over the server's own limit for a request.
const PAGE_DEADLINE: Duration = Duration::from_secs(65);
const OPEN_DEADLINE: Duration = Duration::from_secs(30);
/// The server sends a bookmark every minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);
/// A watch that lasts this long was a good one.
const STABLE_AFTER: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Page {
    metadata: Position,
    items: Option<Vec<Compact>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    resource_version: Version,
    #[serde(default, rename = "continue")]
    next_page: String,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    type_: EventType,
    object: Compact,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl Cache {
    /// Keeps the cache filled.
    pub(crate) async fn run(self: Arc<Self>, client: Client, dice: Dice) -> Infallible {
        let mut relists = self.relists.subscribe();
        loop {
            let request = *relists.borrow_and_update();
            tokio::select! {
                biased;
                never = self.follow(&client, &dice, request) => match never {},
                // A list that is under way runs to its end, or requests could starve it.
                _ = async {
                    let _ = relists.changed().await;
                    self.progress_when(|progress| progress.listed >= request).await
                } => {}
            }
        }
    }

    async fn follow(&self, client: &Client, dice: &Dice, request: u64) -> Infallible {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .without_max_times();
        let mut pauses = backoff.build();
        let mut position = None;
        loop {
            let mut opened = None;
            let result = match &mut position {
                Some(version) => self.watch(client, version, &mut opened).await,
                None => match self.list(client).await {
                    Ok(version) => {
                        position = Some(version);
                        self.set_health(Health::Synced);
                        self.progress.send_modify(|progress| progress.listed = request);
                        continue;
                    }
                    Err(error) => Err(error),
                },
            };
            if opened.is_some_and(|opened: Instant| opened.elapsed() >= STABLE_AFTER) {
                pauses = backoff.build();
                if result.is_ok() {
                    continue;
                }
            }
            let mut pause = dice.jitter(pauses.next().unwrap_or(LONGEST_PAUSE));
            if let Err(error) = result {
                if let kube::Error::Api(status) = &error {
                    pause = pause.max(retry_after(status));
                }
                if needs_list(&error) {
                    position = None;
                }
                self.report(&error, pause);
            }
            sleep(pause).await;
        }
    }

    fn report(&self, error: &kube::Error, pause: Duration) {
        let (kind, cause) = (&self.scope.kind, describe(error));
        let problem = match crate::api::code_of(error) {
            Some(410) => return tracing::debug!(%kind, cause, "the watch has expired; listing again"),
            Some(404) => Health::Refused(format!(
                "{kind} is not installed in version {}: apply its CRD",
                kind.resource.version
            )),
            Some(403) => {
                Health::Refused(format!("{kind} is forbidden: grant list and watch on it ({cause})"))
            }
            Some(400) => {
                Health::Refused(format!("the watch on {kind} is invalid: check its selectors ({cause})"))
            }
            _ if self.health() == Health::Synced => Health::Synced,
            _ => Health::Unreachable(format!("cannot list {kind}: {cause}")),
        };
        match &problem {
            Health::Refused(message) => tracing::error!(retry_in = ?pause, "{message}"),
            _ => tracing::warn!(%kind, cause, retry_in = ?pause, "cannot watch"),
        }
        self.set_health(problem);
    }

    async fn list(&self, client: &Client) -> kube::Result<Version> {
        let requests = self.scope.kind.requests(self.scope.namespace.as_deref());
        let mut params = ListParams {
            label_selector: self.label_selector(),
            field_selector: self.scope.fields.clone(),
            limit: Some(PAGE_SIZE),
            ..Default::default()
        };
        // One buffer for all pages: collecting each would hold it twice, and scatter the heap.
        let mut body = Vec::new();
        self.store().list_began();
        self.publish(&Notice::Reached(None));
        loop {
            let request = if self.scope.kind.metadata_only {
                requests.list_metadata(&params)
            } else {
                requests.list(&params)
            };
            body.clear();
            within(PAGE_DEADLINE, async {
                let mut chunks = open(client, request).await?.into_body().into_data_stream();
                while let Some(chunk) = chunks.try_next().await? {
                    body.extend_from_slice(&chunk);
                }
                Ok(())
            })
            .await?;
            let page: Page = serde_json::from_slice(&body).map_err(kube::Error::SerdeError)?;
            for object in page.items.into_iter().flatten().filter_map(|item| self.parse(item)) {
                let changes = self.store().list_showed(object);
                self.announce(changes);
            }
            let Position { resource_version, next_page } = page.metadata;
            if next_page.is_empty() {
                let changes = self.store().list_ended(resource_version.clone());
                self.announce(changes);
                self.publish(&Notice::Reached(Some(resource_version.clone())));
                return Ok(resource_version);
            }
            params.continue_token = Some(next_page);
        }
    }

    /// Follows one watch from `version` until it ends or goes silent.
    async fn watch(
        &self,
        client: &Client,
        version: &mut Version,
        opened: &mut Option<Instant>,
    ) -> kube::Result<()> {
        let requests = self.scope.kind.requests(self.scope.namespace.as_deref());
        let params = WatchParams {
            label_selector: self.label_selector(),
            field_selector: self.scope.fields.clone(),
            ..Default::default()
        };
        let request = match self.scope.kind.metadata_only {
            true => requests.watch_metadata(&params, version.as_str()),
            false => requests.watch(&params, version.as_str()),
        };
        // kube's decompression stops after the first event of a compressed watch.
        let request = request.map(|mut request| {
            request
                .headers_mut()
                .insert(http::header::ACCEPT_ENCODING, http::HeaderValue::from_static("identity"));
            request
        });
        let body = within(OPEN_DEADLINE, open(client, request)).await?.into_body();
        *opened = Some(Instant::now());
        self.set_health(Health::Synced);
        let mut lines = body.into_data_stream().map_err(io::Error::other).into_async_read();
        let mut line = Vec::new();
        let mut silence = pin!(sleep(LONGEST_SILENCE));
        loop {
            line.clear();
            let length = tokio::select! {
                biased;
                read = lines.read_until(b'\n', &mut line) => read.map_err(kube::Error::ReadEvents)?,
                () = &mut silence => 0,
            };
            if length == 0 {
                return Ok(());
            }
            silence.as_mut().reset(Instant::now() + LONGEST_SILENCE);
            match serde_json::from_slice(&line) {
                Ok(event) => self.take(event, version)?,
                // The connection ended in mid-line.
                Err(error) if error.is_eof() => {}
                Err(error) => return Err(kube::Error::SerdeError(error)),
            }
            // A burst is already in memory, so nothing else would let the other tasks run.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn take(&self, event: Event, version: &mut Version) -> kube::Result<()> {
        match event.type_ {
            EventType::Error => {
                let status = serde_json::from_str(&event.object.whole());
                return Err(status.map_or_else(kube::Error::SerdeError, kube::Error::Api));
            }
            EventType::Bookmark => {
                let bookmark: Page =
                    serde_json::from_str(&event.object.whole()).map_err(kube::Error::SerdeError)?;
                let reached = bookmark.metadata.resource_version;
                if reached < *version {
                    let status = Status::failure("the server went back to an older version", "Expired");
                    return Err(kube::Error::Api(status.with_code(410).boxed()));
                }
                self.store().watch_reached(reached.clone());
                *version = reached;
            }
            EventType::Added | EventType::Modified | EventType::Deleted => {
                if let Some(object) = self.parse(event.object) {
                    *version = object.version.clone();
                    let change = self.store().watch_showed(object, event.type_ == EventType::Deleted);
                    self.announce([change]);
                }
            }
        }
        Ok(())
    }

    fn parse(&self, object: Compact) -> Option<Arc<RawObject>> {
        RawObject::new(object)
            .inspect_err(|error| tracing::error!(kind = %self.scope.kind, %error, "skipped an object with broken metadata"))
            .ok()
            .map(Arc::new)
    }

    fn announce(&self, changes: impl IntoIterator<Item = Change>) {
        changes.into_iter().for_each(|change| self.publish(&Notice::Changed(change)));
    }

    fn label_selector(&self) -> Option<String> {
        (!self.scope.labels.selects_all()).then(|| self.scope.labels.to_string())
    }
}

/// Whether the watch cannot go on from where it was.
fn needs_list(error: &kube::Error) -> bool {
    match error {
        // After a 404 the CRD may come back with other objects.
        kube::Error::Api(status) => {
            matches!(status.code, 404 | 410) || status.message.contains("Too large resource version")
        }
        kube::Error::SerdeError(_) => true,
        _ => false,
    }
}

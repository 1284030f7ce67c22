//! The writes of one pass to its own object.
//!
//! Each has the last known `resourceVersion` as its precondition. So unless one conflicts, nobody else
//! has changed the object between the version that the pass began with and the one that it ends with.

use std::{borrow::Cow, sync::Arc, time::Duration};

use kube::core::Status;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Env, FinalizerPatch, base::Base};
use crate::{
    api::{
        EventType, Part, RawObject, StatusChange, TypedStatus, Version, Winner, code_of,
        merge::{contains, diff},
    },
    cache::WriteThrough,
    definition::StatusWrites,
};

/// How often a write is tried within one pass while others keep changing the object.
pub(crate) const MAX_ATTEMPTS: usize = 5;

/// The API server tries a patch on its watch cache's copy first. If that lacks our last write, it reads etcd and
/// patches again, which costs it half a request. So a write waits for the echo of the one before: as long as
/// that one took, which follows the server's load, and at most this long.
const LONGEST_WAIT_FOR_ECHO: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    /// The writer has read the object again.
    #[error("someone else has changed the object")]
    Conflict(#[source] Box<Status>),
    #[error("the object no longer exists")]
    Gone,
    #[error(
        "{0} has no status subresource: add `subresources: {{status: {{}}}}` to its CRD, or write `#[reconciler(skip_status)]`"
    )]
    NoStatusSubresource(String),
    #[error("the server did not keep what was written to status: add it to the schema of the CRD")]
    NotKept,
    #[error("the status is not valid JSON")]
    Json(#[from] serde_json::Error),
    #[error("{}", crate::outcome::describe(.0))]
    Request(#[from] kube::Error),
}

impl WriteError {
    pub(crate) fn conflict() -> Self {
        Self::Conflict(Status::failure("the pass has a stale copy", "Conflict").with_code(409).boxed())
    }

    /// The fault is in the operator's role or CRD, so the same status may be accepted later.
    pub(crate) fn is_about_set_up(&self) -> bool {
        match self {
            Self::Request(error) => code_of(error) == Some(403),
            other => matches!(other, Self::NoStatusSubresource(_)),
        }
    }

    /// Sending the same again would get the same answer.
    pub(crate) fn is_final(&self) -> bool {
        match self {
            Self::NoStatusSubresource(_) | Self::NotKept | Self::Json(_) => true,
            Self::Request(error) => is_rejection(error),
            Self::Conflict(_) | Self::Gone => false,
        }
    }
}

fn is_rejection(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    // What is too large for etcd, rather than for the API server, is answered with 500.
    let too_large =
        ["request is too large", "larger than max"].iter().any(|text| status.message.contains(text));
    too_large || matches!(status.code, 400 | 403 | 405 | 413 | 415 | 422)
}

pub(crate) struct Writer {
    env: Arc<Env>,
    /// What the server has, as far as we know. The hook's object is kept apart from it.
    stored: Arc<RawObject>,
    base: Base,
    gone: bool,
    /// The last write had no clear answer.
    unsure: bool,
    /// Someone else's change was met, which the hook has not seen.
    overtaken: bool,
    written: Vec<Version>,
    /// Until then, the next write waits for the echo of the last.
    echo_due: Option<Instant>,
}

impl Writer {
    pub(crate) fn new(env: Arc<Env>, stored: Arc<RawObject>, status: TypedStatus) -> Self {
        let base = Base::of(&stored, status);
        Self {
            env,
            stored,
            base,
            gone: false,
            unsure: false,
            overtaken: false,
            written: Vec::new(),
            echo_due: None,
        }
    }

    pub(crate) fn stored(&self) -> &Arc<RawObject> {
        &self.stored
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.gone
    }

    pub(crate) fn is_overtaken(&self) -> bool {
        self.overtaken
    }

    /// The versions that this pass has made.
    pub(crate) fn written(&self) -> &[Version] {
        &self.written
    }

    pub(crate) fn assume_gone(&mut self) {
        self.gone = true;
    }

    /// What remains to be written for the object to have `status`.
    pub(crate) fn pending(&self, status: &TypedStatus) -> serde_json::Result<Option<StatusChange>> {
        if self.env.status == StatusWrites::Never || self.base.is_unchanged_in(status) {
            return Ok(None);
        }
        Ok(Some(self.base.change_to(status)?).filter(|change| !change.is_empty()))
    }

    /// Sends the patch that `decide` wants for the stored object, and returns the list that was sent.
    pub(crate) async fn patch_finalizers(
        &mut self,
        decide: impl FnOnce(&RawObject) -> Option<FinalizerPatch>,
    ) -> Result<Option<Vec<String>>, WriteError> {
        self.make_sure().await?;
        let before = self.stored.clone();
        let Some(patch) = decide(&before) else { return Ok(None) };
        self.send(Part::Object, patch.to_json()).await?;
        // Removing the last finalizer removes the object, and the reply has the old version.
        if before.deleting && patch.finalizers.is_empty() && self.stored.version == before.version {
            self.gone = true;
            self.env.primary.answered(&before, None);
        }
        let name = before.key.name();
        self.env.record(
            &before,
            EventType::Normal,
            "FinalizerUpdate",
            format_args!("Updated {name:?} finalizers"),
        );
        Ok(Some(patch.finalizers))
    }

    /// Sends a patch that was made from the hook's object, so only if that is still current.
    pub(crate) async fn patch_object(&mut self, patch: Value) -> Result<(), WriteError> {
        self.make_sure_unchanged().await?;
        let generation = self.stored.generation;
        self.send(Part::Object, patch).await?;
        // What the hook has reported so far is about the generation before.
        self.overtaken |= self.stored.generation != generation;
        Ok(())
    }

    /// Stores the changes that lead to `status`, on top of what others have written meanwhile.
    pub(crate) async fn write_status(
        &mut self,
        status: TypedStatus,
        winner: Winner,
    ) -> Result<(), WriteError> {
        let Some(change) = self.pending(&status)? else { return Ok(()) };
        let mut attempts = 1;
        let met = loop {
            self.make_sure().await?;
            let theirs = match self.base.is_stored_in(&self.stored) {
                true => Cow::Borrowed(&change.stored),
                false => Cow::Owned(self.stored.status()?),
            };
            let Some(patch) = diff(&theirs, &change.onto(&theirs, winner)) else { break theirs };
            match self.send_status(patch).await {
                Err(WriteError::Conflict(_)) if attempts < MAX_ATTEMPTS => attempts += 1,
                result => break result.map(|()| theirs)?,
            }
        };
        // What others wrote stays their change, should the hook touch it later in this pass.
        self.base = match *met == change.stored {
            true => Base::of(&self.stored, status),
            false => Base::assuming(change.onto(&change.stored, winner), status),
        };
        Ok(())
    }

    /// Stores `status` only on the very object that the hook saw, and only succeeds if the reply
    /// contains `intent`.
    pub(crate) async fn write_intent(
        &mut self,
        status: TypedStatus,
        intent: &Value,
    ) -> Result<(), WriteError> {
        self.make_sure_unchanged().await?;
        let change = self.base.change_to(&status)?;
        let patch = diff(&change.stored, &change.onto(&change.stored, Winner::Ours));
        self.send_status(patch.unwrap_or_else(|| json!({}))).await?;
        self.base = Base::of(&self.stored, status);
        if contains(&self.stored.status()?, intent) { Ok(()) } else { Err(WriteError::NotKept) }
    }

    async fn send_status(&mut self, patch: Value) -> Result<(), WriteError> {
        // `json!` would copy the patch.
        self.send(Part::Status, Value::from_iter([("status", patch)])).await
    }

    async fn send(&mut self, part: Part, mut patch: Value) -> Result<(), WriteError> {
        patch["metadata"]["resourceVersion"] = self.stored.version.as_str().into();
        let (api, key) = (&self.env.primary, &self.stored.key);
        if let Some(due) = self.echo_due.take() {
            api.await_echo(key, due).await;
        }
        let sent = Instant::now();
        // Set first, in case the hook is cancelled in mid-request.
        self.unsure = true;
        let result = api.write(key, api.endpoint.merge(key, part, &patch)).await;
        self.unsure = result.as_ref().is_err_and(|error| !WriteThrough::surely_changed_nothing(error));
        let error = match result {
            Ok(reply) => {
                if reply.object.version != self.stored.version {
                    self.written.push(reply.object.version.clone());
                }
                self.stored = reply.object;
                self.echo_due = Some(Instant::now() + sent.elapsed().min(LONGEST_WAIT_FOR_ECHO));
                let reason = if part == Part::Status { "StatusPruned" } else { "FieldPruned" };
                self.env.report_pruned(&self.stored, reason, self.env.kind(), &reply.pruned);
                return Ok(());
            }
            Err(error) => error,
        };
        // A 404 for a gone object and one for a missing subresource look alike.
        if matches!(code_of(&error), Some(404 | 409)) {
            self.refresh().await?;
        }
        Err(match error {
            kube::Error::Api(status) if status.code == 409 => WriteError::Conflict(status),
            kube::Error::Api(status) if status.is_not_found() && part == Part::Status => {
                WriteError::NoStatusSubresource(self.env.kind().to_string())
            }
            error => error.into(),
        })
    }

    async fn make_sure(&mut self) -> Result<(), WriteError> {
        match (self.gone, self.unsure) {
            (true, _) => Err(WriteError::Gone),
            (false, true) => self.refresh().await,
            (false, false) => Ok(()),
        }
    }

    async fn make_sure_unchanged(&mut self) -> Result<(), WriteError> {
        self.make_sure().await?;
        if self.overtaken { Err(WriteError::conflict()) } else { Ok(()) }
    }

    async fn refresh(&mut self) -> Result<(), WriteError> {
        let fresh = self.env.primary.refetch(&self.stored).await?;
        self.unsure = false;
        self.gone = fresh.is_none();
        let fresh = fresh.ok_or(WriteError::Gone)?;
        self.overtaken |= fresh.version != self.stored.version;
        self.stored = fresh;
        Ok(())
    }
}

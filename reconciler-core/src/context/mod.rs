//! The hooks, and what they can do through their context.

mod base;
mod children;
mod claim;
mod env;
mod hooks;
mod reads;
mod tracker;
mod writer;

use std::{fmt, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use serde_json::Value;

pub use self::{
    children::child_name,
    hooks::{FinalizeKind, ReconcileKind},
};
pub(crate) use self::{
    children::{Applied, ChildWrites, Echo, Effect},
    claim::{Claim, Class, FinalizerPatch},
    env::{Env, Source},
    reads::decode,
    tracker::{Query, SourceId, Tracker},
    writer::{MAX_ATTEMPTS, WriteError, Writer},
};
use crate::{
    Failure,
    api::{
        EventType, Object, RawObject, TypedStatus, Winner,
        merge::{diff, drop_nulls},
    },
    conditions::{Lifecycle, Snapshot},
    definition::StatusWrites,
};

/// Only a change of the CRD can help, and that sends no event.
const NO_SUBRESOURCE_RETRY: Duration = Duration::from_secs(30);

/// What a hook can do besides changing its object's status. It lives for one pass.
///
/// The calls that write to the object take the hook's own copy, and carry the new `resourceVersion`
/// into it. Their failures are meant to travel through `?`: after a conflict another pass follows, and
/// if the object is gone the pass ends quietly.
pub struct Context<K> {
    env: Arc<Env>,
    /// The object as the pass found it.
    subject: Arc<RawObject>,
    /// The object was removed despite our finalizer, and is finalized from memory.
    vanished: bool,
    /// With the conditions as last stored, whose times are kept.
    conditions: Option<(Lifecycle<K>, Mutex<Snapshot>)>,
    pub(crate) writer: tokio::sync::Mutex<Writer>,
    pub(crate) children: Mutex<ChildWrites>,
}

impl<K: Object> Context<K> {
    /// `object` is `subject`, decoded.
    pub(crate) fn new(
        env: Arc<Env>,
        subject: Arc<RawObject>,
        object: &K,
        conditions: Option<Lifecycle<K>>,
    ) -> serde_json::Result<Self> {
        let status =
            if env.status == StatusWrites::Never { TypedStatus::default() } else { TypedStatus::of(object)? };
        Ok(Self {
            writer: Writer::new(env.clone(), subject.clone(), status).into(),
            env,
            subject,
            vanished: false,
            conditions: conditions.map(|lifecycle| (lifecycle, lifecycle.snapshot(object).into())),
            children: Mutex::default(),
        })
    }

    pub(crate) fn assume_vanished(&mut self) {
        self.vanished = true;
        self.writer.get_mut().assume_gone();
    }

    /// The controller's client. What a hook writes through it counts as someone else's change.
    pub fn client(&self) -> &Client {
        &self.env.primary.endpoint.client
    }

    /// The wall time. In a [replayable](crate::Operator::replayable) run it follows tokio's clock.
    pub fn now(&self) -> Timestamp {
        self.env.clock.now()
    }

    /// A tag or idempotency key for what this object creates outside the cluster.
    ///
    /// It is the object's UID: the same in every pass and process, and another for a later object of the
    /// same name. It has 36 lower-case letters, digits and dashes.
    pub fn token(&self) -> &str {
        &self.subject.uid
    }

    /// Records a Normal event about the object, unless events are off.
    ///
    /// It is sent in the background, and repeats are counted as a series. The reason is cut at 128
    /// bytes, the note at 1024.
    pub fn event(&self, reason: &str, note: impl AsRef<str>) {
        self.env.record(&self.subject, EventType::Normal, reason, note.as_ref());
    }

    /// Records a Warning [event](Self::event).
    pub fn warning(&self, reason: &str, note: impl AsRef<str>) {
        self.env.record(&self.subject, EventType::Warning, reason, note.as_ref());
    }

    /// Stores the status now instead of at the end of the pass, merged with what others have written.
    pub async fn save_status(&self, object: &mut K) -> Result<(), Failure> {
        self.require_status()?;
        match self.store_status(object, Winner::Theirs).await {
            Err(WriteError::Gone) if self.vanished => Ok(()),
            result => result.map_err(status_failure),
        }
    }

    /// Changes the status and stores it, as a record that must exist before something irreversible.
    ///
    /// Unlike [`save_status`](Self::save_status) it never merges. It succeeds only if nobody else has
    /// changed the object since the pass began, and the server's reply contains the change, which a
    /// schema could have pruned. On failure `edit` is undone, so that no later write carries it.
    pub async fn save_intent(&self, object: &mut K, edit: impl FnOnce(&mut K)) -> Result<(), Failure> {
        self.require_status()?;
        let before = self.stamped_status(object)?.to_value()?;
        let mut edited = object.clone();
        edit(&mut edited);
        let status = self.stamped_status(&mut edited)?;
        let after = status.to_value()?;
        let intent = diff(&before, &after).unwrap_or(after);
        let mut writer = self.writer.lock().await;
        match writer.write_intent(status, &intent).await {
            Err(WriteError::Gone) if self.vanished => {}
            result => result.map_err(status_failure)?,
        }
        *object = edited;
        self.status_stored(object, &writer);
        Ok(())
    }

    /// Changes the object's spec or metadata, with a merge patch of what `edit` changes.
    ///
    /// Sends nothing if it changes nothing. On failure `edit` is undone. If the generation rises, another
    /// pass follows. The generated RBAC allows it only on a kind with a finalizer.
    pub async fn patch(&self, object: &mut K, edit: impl FnOnce(&mut K)) -> Result<(), Failure> {
        let mut edited = object.clone();
        edit(&mut edited);
        if let Some(patch) = diff(&without_status(object)?, &without_status(&edited)?) {
            let mut writer = self.writer.lock().await;
            writer
                .patch_object(patch)
                .await
                .map_err(|error| step_failure("patch the object", "UpdateFailed", error))?;
            carry_version(&mut edited, &writer);
        }
        *object = edited;
        Ok(())
    }

    /// Stores our finalizer, unless the object has it. With `lazy_finalizer`, call this just before
    /// making something that `finalize_kind` must clean up.
    pub async fn add_finalizer(&self, object: &mut K) -> Result<(), Failure> {
        let claim = &self.env.claim;
        if claim.finalizer.is_none() {
            return Err(misuse(
                "add_finalizer needs a finalizer: remove `no_finalizer` from #[reconciler(..)]",
            ));
        }
        if self.subject.deleting || self.vanished {
            return Ok(());
        }
        let mut deleting = false;
        let result = self.patch_finalizers(object, |stored| {
            deleting = stored.deleting;
            claim.add(stored).filter(|_| !deleting)
        });
        let result = result.await;
        result.and(if deleting { Err(WriteError::conflict()) } else { Ok(()) }).map_err(finalizer_failure)
    }

    /// Releases our finalizer from a live object that no longer has anything to clean up. Unless it is
    /// lazy, the next pass adds it again.
    pub async fn remove_finalizer(&self, object: &mut K) -> Result<(), Failure> {
        if self.subject.deleting || self.vanished {
            return Err(misuse(
                "remove_finalizer is for live objects: return Outcome::Done from finalize_kind",
            ));
        }
        self.patch_finalizers(object, |stored| self.env.claim.release(stored))
            .await
            .map_err(finalizer_failure)
    }

    pub(crate) async fn patch_finalizers(
        &self,
        object: &mut K,
        decide: impl FnOnce(&RawObject) -> Option<FinalizerPatch>,
    ) -> Result<(), WriteError> {
        let mut writer = self.writer.lock().await;
        if let Some(sent) = writer.patch_finalizers(decide).await? {
            // Nothing else may come from the reply: its status is the one from before the hook
            // (knative/pkg#2519).
            object.meta_mut().finalizers = Some(sent);
            carry_version(object, &writer);
        }
        Ok(())
    }

    pub(crate) async fn store_status(&self, object: &mut K, winner: Winner) -> Result<(), WriteError> {
        let status = self.stamped_status(object)?;
        let mut writer = self.writer.lock().await;
        writer.write_status(status, winner).await?;
        self.status_stored(object, &writer);
        Ok(())
    }

    /// The status as it would be written now.
    pub(crate) fn stamped_status(&self, object: &mut K) -> serde_json::Result<TypedStatus> {
        if self.env.status == StatusWrites::Never {
            return Ok(TypedStatus::default());
        }
        if let Some((lifecycle, stored)) = &self.conditions {
            lifecycle.stamp(object, &stored.lock(), self.now());
        }
        TypedStatus::of(object)
    }

    fn status_stored(&self, object: &mut K, writer: &Writer) {
        carry_version(object, writer);
        if let Some((lifecycle, stored)) = &self.conditions {
            *stored.lock() = lifecycle.snapshot(object);
        }
    }

    fn require_status(&self) -> Result<(), Failure> {
        match self.env.status {
            StatusWrites::Never => {
                Err(misuse("status cannot be saved: remove `skip_status` from #[reconciler(..)]"))
            }
            StatusWrites::Ordered | StatusWrites::First => Ok(()),
        }
    }
}

fn carry_version(object: &mut impl Object, writer: &Writer) {
    object.meta_mut().resource_version = Some(writer.stored().version.as_str().to_owned());
}

fn without_status(object: &impl Object) -> serde_json::Result<Value> {
    let mut value = serde_json::to_value(object)?;
    if let Some(fields) = value.as_object_mut() {
        fields.remove("status");
    }
    drop_nulls(&mut value);
    Ok(value)
}

/// A mistake in the operator's code, which no retry can mend.
fn misuse(message: impl Into<String>) -> Failure {
    Failure::from(message.into()).reason("Misconfigured").permanent()
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {step}")]
struct StepError<E> {
    step: String,
    source: E,
}

fn step_failure(
    step: impl Into<String>,
    reason: &str,
    source: impl std::error::Error + Send + Sync + 'static,
) -> Failure {
    Failure::from(StepError { step: step.into(), source }).reason(reason)
}

pub(crate) fn finalizer_failure(error: WriteError) -> Failure {
    step_failure("update finalizers", "FinalizerUpdateFailed", error)
}

pub(crate) fn status_failure(error: WriteError) -> Failure {
    let slow = matches!(error, WriteError::NoStatusSubresource(_) | WriteError::NotKept);
    let failure = step_failure("update status", "UpdateFailed", error);
    if slow { failure.after(NO_SUBRESOURCE_RETRY) } else { failure }
}

impl<K> fmt::Debug for Context<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("key", &self.subject.key).finish_non_exhaustive()
    }
}

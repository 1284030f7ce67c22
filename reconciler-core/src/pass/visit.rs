//! A hook and the writes around it, on an object that this replica leads.

use std::{mem, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Job, Pass, Report, guard::guarded, memory::Notes};
use crate::{
    Context, Failure, Outcome,
    api::{EventType, Object, RawObject, Winner},
    conditions::Trouble,
    context::{Echo, Effect, MAX_ATTEMPTS, WriteError, finalizer_failure, status_failure},
    definition::StatusWrites,
    outcome::Retry,
};

pub(super) struct Visit<'a, K> {
    pass: &'a Pass<K>,
    job: &'a Job,
    notes: &'a mut Notes,
    ctx: Context<K>,
    /// The hook's copy.
    object: K,
    /// The server refused the status for good, so it is not sent again.
    refused: Option<WriteError>,
}

#[derive(Clone, Copy)]
enum Hook {
    Reconcile,
    Finalize,
}

impl<'a, K: Object> Visit<'a, K> {
    pub(super) fn new(
        pass: &'a Pass<K>,
        job: &'a Job,
        stored: &Arc<RawObject>,
        mut object: K,
        notes: &'a mut Notes,
    ) -> Result<Self, Failure> {
        let mut ctx = Context::new(pass.env.clone(), stored.clone(), &object, pass.behaviour.conditions)?;
        ctx.children.get_mut().applied = mem::take(&mut notes.applied);
        if let Some(unwritten) = &notes.unwritten {
            match stored.decode_with_status(&unwritten.onto(&stored.status()?, notes.winner())) {
                Ok(restored) => object = restored,
                Err(error) => {
                    tracing::warn!(cause = error.to_string(), "dropped a status that was never stored");
                }
            }
        }
        Ok(Self { pass, job, notes, ctx, object, refused: None })
    }

    pub(super) fn stored(&mut self) -> Arc<RawObject> {
        self.ctx.writer.get_mut().stored().clone()
    }

    pub(super) async fn prepare_finalizers(&mut self) -> Result<(), WriteError> {
        self.ctx.patch_finalizers(&mut self.object, |stored| self.pass.env.claim.prepare(stored)).await
    }

    /// The pass on a live object, once its finalizers are `prepared`.
    pub(super) async fn reconcile(mut self, prepared: Result<(), WriteError>, report: &mut Report) {
        let (conditions, generation) = (self.pass.behaviour.conditions, self.object.meta().generation);
        if let Some(conditions) = conditions {
            conditions.begin(&mut self.object);
        }
        report.outcome = match prepared {
            Ok(()) => self.call(Hook::Reconcile).await,
            Err(error) => Err(finalizer_failure(error)),
        };
        if let Some(conditions) = conditions {
            conditions.observe(&mut self.object, generation);
        }
        self.show(report.outcome.as_ref().err());
        report.write = self.store_status().await.err().map(status_failure);
        self.close(report);
    }

    /// The pass on an object that is being deleted.
    pub(super) async fn finalize(mut self, report: &mut Report) {
        if !self.notes.finalized {
            report.outcome = self.call(Hook::Finalize).await;
            self.notes.finalized = matches!(report.outcome, Ok(Outcome::Done));
            self.show(report.outcome.as_ref().err());
            // The pass may be cancelled during the writes, and the hook will not run again.
            self.remember_status();
        }
        report.write = match self.notes.finalized {
            true => self.release().await.err(),
            false => self.store_status().await.err().map(status_failure),
        };
        self.notes.released = self.notes.finalized && report.write.is_none();
        self.close(report);
    }

    /// Runs `finalize_kind` on an object that is gone although it had our finalizer.
    pub(super) async fn finalize_vanished(mut self) -> Result<Outcome, Failure> {
        self.ctx.assume_vanished();
        self.object.meta_mut().deletion_timestamp = Some(Time(self.ctx.now()));
        let outcome = self.call(Hook::Finalize).await;
        self.notes.finalized = matches!(outcome, Ok(Outcome::Done));
        self.remember_status();
        outcome
    }

    async fn call(&mut self, hook: Hook) -> Result<Outcome, Failure> {
        let (behaviour, object, ctx) = (&self.pass.behaviour, &mut self.object, &self.ctx);
        let call = async {
            let outcome = match hook {
                Hook::Reconcile => behaviour.hooks.reconcile(object, ctx).await,
                Hook::Finalize => behaviour.hooks.finalize(object, ctx).await,
            };
            outcome.map_err(|failure| behaviour.hooks.classify(object, failure))
        };
        let outcome = guarded(call, behaviour.timeout, &self.job.interrupted).await;
        if outcome.is_ok() {
            self.ctx.children.get_mut().forget_unwanted();
        }
        outcome
    }

    /// The writes after `finalize_kind` is done.
    async fn release(&mut self) -> Result<(), Failure> {
        let env = &self.pass.env;
        let mut attempts = 1;
        loop {
            // Once the last finalizer goes there is nothing left to write to.
            if env.status == StatusWrites::First || env.claim.is_last_on(&self.stored()) {
                self.store_status().await.map_err(status_failure)?;
            }
            match self.ctx.patch_finalizers(&mut self.object, |stored| env.claim.release(stored)).await {
                Ok(()) => break,
                Err(WriteError::Conflict(_)) if attempts < MAX_ATTEMPTS => attempts += 1,
                Err(error) => {
                    let failure = finalizer_failure(error);
                    self.show(Some(&failure));
                    if let Err(error) = self.store_status().await {
                        self.announce(&status_failure(error));
                    }
                    return Err(failure);
                }
            }
        }
        // An earlier release may have failed.
        self.show(None);
        self.store_status().await.map_err(status_failure)
    }

    /// A status that is refused for good is no error here, so that it never blocks a deletion.
    async fn store_status(&mut self) -> Result<(), WriteError> {
        if self.refused.is_some() || self.ctx.writer.get_mut().is_gone() {
            return Ok(());
        }
        match self.ctx.store_status(&mut self.object, self.notes.winner()).await {
            Err(error) if error.is_final() => self.refused = Some(error),
            result => result?,
        }
        Ok(())
    }

    /// Puts `failure` into the conditions, or with `None` takes the last one out.
    fn show(&mut self, failure: Option<&Failure>) {
        let Some(conditions) = self.pass.behaviour.conditions else { return };
        match failure {
            Some(failure) if failure.is_conflict() => {}
            Some(failure) => {
                let (stalled, reason) = (failure.retry() == Retry::Never, failure.shown_reason());
                conditions.show(
                    &mut self.object,
                    Some(Trouble {
                        stalled,
                        waiting: failure.is_waiting(),
                        reason,
                        message: &failure.to_string(),
                    }),
                );
            }
            None => conditions.show(&mut self.object, None),
        }
    }

    fn remember_status(&mut self) {
        // An invalid status must not be handed on, or it would spoil every later one.
        let keep = self.refused.as_ref().is_none_or(|error| error.is_about_set_up() && !self.notes.finalized);
        // A status that cannot be serialized is reported by the attempt to write it.
        let status = self.ctx.stamped_status(&mut self.object).ok().filter(|_| keep);
        self.notes.unwritten =
            status.and_then(|status| self.ctx.writer.get_mut().pending(&status).ok().flatten());
    }

    /// Logs a failure and records its event. One that comes of the object's being gone is none.
    fn announce(&mut self, failure: &Failure) {
        if is_gone(failure) {
            return;
        }
        self.pass.log(failure);
        if !failure.is_waiting() && !failure.is_conflict() {
            let stored = self.stored();
            self.pass.env.record(&stored, EventType::Warning, failure.shown_reason(), failure);
        }
    }

    fn close(mut self, report: &mut Report) {
        if report.write.is_some() || self.refused.is_some() || self.ctx.writer.get_mut().is_gone() {
            self.remember_status();
        } else {
            self.notes.unwritten = None;
        }
        let refused = self.refused.take().map(status_failure);
        for failure in report.failures().chain(&refused) {
            self.announce(failure);
        }
        if !self.notes.finalized {
            report.write = report.write.take().or(refused);
        }

        let children = mem::take(self.ctx.children.get_mut());
        self.notes.applied = children.applied;
        let writer = self.ctx.writer.get_mut();
        let stored = writer.stored();
        report.seen = Some(stored.version.clone());
        report.overtaken = writer.is_overtaken() && !self.notes.finalized;
        // `seen` covers our own versions, unless they have no order.
        let unordered = writer.written().iter().filter(|version| !version.is_ordered());
        let echoes = unordered
            .map(|version| Echo { uid: stored.uid.clone(), effect: Effect::Stored(version.clone()) });
        report.echoes = echoes.chain(children.echoes).collect();
        if writer.is_gone() {
            (report.outcome, report.write, report.overtaken) = (Ok(Outcome::Done), None, false);
        }
    }
}

impl Notes {
    /// After `Done` no hook will run that could say it again.
    fn winner(&self) -> Winner {
        if self.finalized { Winner::Ours } else { Winner::Theirs }
    }
}

fn is_gone(failure: &Failure) -> bool {
    matches!(failure.downcast_ref(), Some(WriteError::Gone))
}

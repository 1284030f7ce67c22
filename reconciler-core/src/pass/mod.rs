//! One pass on one key: which hook runs, and the writes around it.

mod cause;
mod decide;
mod departure;
mod erased;
mod guard;
mod memory;
mod report;
mod slips;
mod vetting;
mod working_copy;

use std::{borrow::Cow, sync::Arc, time::Duration};

use futures::future::{BoxFuture, FutureExt};
use kube::core::Selector;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, field::Empty};

pub use self::erased::{Finalized, Finalizes, NotFinalized};
pub(crate) use self::{
    cause::{Cause, Causes, Origin, Origins},
    erased::{AnyHooks, erase},
    memory::{Debt, Departed, Memory},
    report::Report,
};
use self::{
    decide::Duty,
    guard::{catching, guarded},
    memory::Deletion,
    slips::Slips,
    working_copy::WorkingCopy,
};
use crate::{
    api::{EventType, Object, ObjectKey, RawObject},
    conditions::Lifecycle,
    env::Env,
    failures::{caught, decode},
    outcome::{Failure, Outcome, Retry},
    validation::Policy,
    writer::{MAX_ATTEMPTS, WriteError},
};

pub(crate) type Predicate<K> = Arc<dyn Fn(&K) -> bool + Send + Sync>;

/// All that a pass needs and that depends on the kind's Rust type.
pub(crate) struct Behaviour<K> {
    pub(crate) hooks: Box<dyn AnyHooks<K>>,
    pub(crate) conditions: Option<Lifecycle<K>>,
    pub(crate) policy: Policy<K>,
    pub(crate) labels: Selector,
    /// A live object must pass all of these.
    pub(crate) filters: Vec<Predicate<K>>,
    pub(crate) timeout: Duration,
}

pub(crate) struct Pass<K> {
    env: Arc<Env>,
    behaviour: Behaviour<K>,
    slips: Slips,
}

impl<K> Pass<K> {
    pub(crate) fn new(env: Arc<Env>, behaviour: Behaviour<K>) -> Self {
        Self { env, behaviour, slips: Slips::default() }
    }
}

/// The order for one pass.
pub(crate) struct Job {
    pub(crate) key: ObjectKey,
    pub(crate) causes: Causes,
    pub(crate) origins: Origins,
    /// The object, where the caller has it instead of the cache.
    pub(crate) given: Option<Arc<RawObject>>,
    /// Whether this replica may write.
    pub(crate) leading: bool,
    pub(crate) interrupted: CancellationToken,
}

impl Job {
    /// For a caller that has no queue and no election.
    pub(crate) fn single(key: ObjectKey, given: Option<Arc<RawObject>>) -> Self {
        Self {
            key,
            causes: Cause::Trigger.into(),
            origins: Origins::default(),
            given,
            leading: true,
            interrupted: CancellationToken::new(),
        }
    }
}

/// A [`Pass`] of any kind.
pub(crate) trait AnyPass: Send + Sync {
    /// Never panics. `memory` stays valid if it is cancelled.
    fn run<'a>(&'a self, job: &'a Job, memory: &'a mut Memory) -> BoxFuture<'a, Report>;
}

impl<K: Object> AnyPass for Pass<K> {
    fn run<'a>(&'a self, job: &'a Job, memory: &'a mut Memory) -> BoxFuture<'a, Report> {
        let kind = self.env.kind().name();
        let woken = tracing::info_span!("woken", causes = %job.causes, by = (!job.origins.is_empty()).then(|| job.origins.to_string()));
        let span = tracing::info_span!(parent: &woken, "pass", kind, key = %job.key, generation = Empty, outcome = Empty);
        async move {
            // Filters and serde implementations are the user's code too.
            let report =
                catching(self.run_on_key(job, memory)).await.unwrap_or_else(|failure| self.failed(failure));
            Span::current().record("outcome", report.summary());
            tracing::debug!("the pass has ended");
            report
        }
        .instrument(span)
        .boxed()
    }
}

impl<K: Object> Pass<K> {
    /// Fails with what is not logged yet.
    async fn run_on_key(&self, job: &Job, memory: &mut Memory) -> Result<Report, Failure> {
        // Rare, and the size of a pass's future shows in its CPU time.
        if !memory.departed.is_empty()
            && let later @ Outcome::Requeue(_) = Box::pin(self.see_off_departed(job, memory)).await?
        {
            return Ok(Report { outcome: Ok(later), ..Report::default() });
        }
        let current = match &job.given {
            Some(given) => Some(given.clone()),
            None => self.env.primary.read(&job.key).await?,
        };
        let Some(current) = current else { return Ok(Report::default()) };
        let seen = current.version.clone();
        let report = catching(self.run_on_object(job, current, memory)).await;
        let mut report = report.unwrap_or_else(|failure| self.failed(failure));
        report.seen.get_or_insert(seen);
        Ok(report)
    }

    /// The pass itself.
    async fn run_on_object(
        &self,
        job: &Job,
        mut current: Arc<RawObject>,
        memory: &mut Memory,
    ) -> Result<Report, Failure> {
        let (mut attempts, mut is_busy) = (1, false);
        loop {
            Span::current().record("generation", current.generation);
            let nothing_to_do = || Report { seen: Some(current.version.clone()), ..Report::default() };
            let (claim, carried) = (&self.env.claim, memory.of(current.uid()));
            if !current.deleting {
                // A restore of etcd can undo a deletion.
                carried.deletion = Deletion::Pending;
            }
            let is_selected =
                self.is_selected(&current) && (current.deleting || self.env.serves(&current.key).await?);
            let Some(duty) = decide::duty(&current, claim, is_selected, job.leading, carried.deletion) else {
                return Ok(nothing_to_do());
            };
            let object = self.typed(&current).inspect_err(|misfit| {
                // The event is the leader's to record.
                if job.leading {
                    self.env.record(&current, EventType::Warning, misfit.shown_reason(), misfit);
                }
            })?;
            if duty != Duty::Finalize && !self.behaviour.filters.iter().all(|filter| filter(&object)) {
                return Ok(nothing_to_do());
            }
            if duty == Duty::Observe {
                let observed = async move { self.behaviour.hooks.observe(&object).await };
                guarded(observed, self.behaviour.timeout, &job.interrupted).await?;
                return Ok(nothing_to_do());
            }

            let vetted = if duty == Duty::Finalize { Ok(()) } else { self.vet(&current, &object, carried) };
            let mut copy = WorkingCopy::new(self, job, &current, object, carried)?;
            copy.writer().is_busy = is_busy;
            let outcome = if duty == Duty::Finalize {
                copy.call_finalize().await
            } else if let Err(invalid) = vetted {
                copy.refuse(invalid)
            } else {
                match copy.prepare_finalizers().await {
                    // The fresh object may call for another duty.
                    Err(WriteError::Conflict { .. }) if attempts < MAX_ATTEMPTS => {
                        attempts += 1;
                        (current, is_busy) = (copy.writer().stored().clone(), copy.writer().is_busy);
                        continue;
                    }
                    prepared => copy.call_reconcile(prepared).await,
                }
            };
            let written =
                if copy.carried.is_finalized() { copy.release().await } else { copy.store_status().await };
            return Ok(copy.conclude(outcome, written));
        }
    }

    /// The copy that the user's code gets.
    fn typed(&self, stored: &RawObject) -> Result<K, Failure> {
        self.defaulted(decode(stored)?)
    }

    fn defaulted(&self, object: K) -> Result<K, Failure> {
        caught(|| Ok(self.behaviour.policy.defaulted(Cow::Owned(object)).into_owned()))
    }

    fn is_selected(&self, stored: &RawObject) -> bool {
        self.env.claim.is_of_our_class(stored) && stored.matches(&self.behaviour.labels)
    }

    fn failed(&self, failure: Failure) -> Report {
        self.log(&failure);
        Report { outcome: Err(failure), ..Report::default() }
    }

    fn log(&self, failure: &Failure) {
        // As strings, which subscribers escape: a failure may quote what a user wrote into the object.
        let (reason, cause) = (failure.shown_reason(), failure.to_string());
        if matches!(failure.downcast_ref(), Some(WriteError::NoStatusSubresource(_))) {
            self.env.log_once(&cause);
        } else if failure.is_waiting() {
            tracing::debug!(reason, cause, "the pass is waiting");
        } else if failure.retry() == Retry::Never {
            tracing::error!(reason, cause, "the pass failed and will not be retried");
        } else {
            tracing::warn!(reason, cause, "the pass failed and will be retried");
        }
    }
}

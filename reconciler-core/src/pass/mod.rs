//! One pass on one key: which hook runs, and the writes around it.

mod departure;
mod erased;
mod guard;
mod memory;
mod report;
mod visit;

use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, FutureExt};
use kube::core::Selector;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span, field::Empty};

pub use self::erased::{Finalized, Finalizes, NotFinalized};
pub(crate) use self::{
    erased::{AnyHooks, erase},
    guard::Panicked,
    memory::{Departed, Memory},
    report::Report,
};
use self::{
    guard::{catching, guarded},
    visit::Visit,
};
use crate::{
    Failure, Outcome,
    api::{EventType, Object, ObjectKey, RawObject},
    conditions::Lifecycle,
    context::{Env, MAX_ATTEMPTS, WriteError, decode},
};

pub(crate) type Predicate<K> = Box<dyn Fn(&K) -> bool + Send + Sync>;

/// All that a pass needs and that depends on the kind's Rust type.
pub(crate) struct Behaviour<K> {
    pub(crate) hooks: Box<dyn AnyHooks<K>>,
    pub(crate) conditions: Option<Lifecycle<K>>,
    pub(crate) labels: Selector,
    /// A live object must pass all of these.
    pub(crate) filters: Vec<Predicate<K>>,
    pub(crate) timeout: Duration,
}

pub(crate) struct Pass<K> {
    pub(crate) env: Arc<Env>,
    pub(crate) behaviour: Behaviour<K>,
}

/// The order for one pass.
pub(crate) struct Job {
    pub(crate) key: ObjectKey,
    /// The object, where the caller has it instead of the cache.
    pub(crate) given: Option<Arc<RawObject>>,
    /// Whether this replica may write.
    pub(crate) leading: bool,
    pub(crate) interrupted: CancellationToken,
}

/// A [`Pass`] of any kind.
pub(crate) trait AnyPass: Send + Sync {
    /// Never panics. `memory` stays valid if it is cancelled.
    fn run<'a>(&'a self, job: &'a Job, memory: &'a mut Memory) -> BoxFuture<'a, Report>;
}

impl<K: Object> AnyPass for Pass<K> {
    fn run<'a>(&'a self, job: &'a Job, memory: &'a mut Memory) -> BoxFuture<'a, Report> {
        let kind = self.env.kind().name();
        let span = tracing::info_span!("pass", kind, key = %job.key, generation = Empty, outcome = Empty);
        async move {
            let mut report = Report::default();
            // Filters and serde implementations are the user's code too.
            if let Err(failure) = catching(self.run_on_key(job, memory, &mut report)).await {
                self.log(&failure);
                report.outcome = Err(failure);
            }
            Span::current().record("outcome", report.summary());
            tracing::debug!("the pass has ended");
            report
        }
        .instrument(span)
        .boxed()
    }
}

impl<K: Object> Pass<K> {
    /// Returns the failures that are not logged yet; all else goes into `report`.
    async fn run_on_key(&self, job: &Job, memory: &mut Memory, report: &mut Report) -> Result<(), Failure> {
        if let Outcome::Requeue(delay) = self.see_off_departed(job, memory).await? {
            report.outcome = Ok(Outcome::Requeue(delay));
            return Ok(());
        }
        let current = match &job.given {
            Some(given) => Some(given.clone()),
            None => self.env.primary.read(&job.key).await?,
        };
        let Some(mut current) = current else { return Ok(()) };
        if let Some(generation) = current.generation {
            Span::current().record("generation", generation);
        }
        if !job.leading {
            // Whoever leads knows better by the time that we do again.
            memory.forget(&current.uid);
            report.seen = Some(current.version.clone());
            return self.observe(job, &current).await;
        }
        for attempts_left in (0..MAX_ATTEMPTS).rev() {
            *report = Report { seen: Some(current.version.clone()), ..Default::default() };
            let Some(mut visit) = self.open(job, &current, memory)? else { break };
            if current.deleting {
                visit.finalize(report).await;
                break;
            }
            match visit.prepare_finalizers().await {
                Err(WriteError::Conflict(_)) if attempts_left > 0 => current = visit.stored(),
                prepared => {
                    visit.reconcile(prepared, report).await;
                    break;
                }
            }
        }
        Ok(())
    }

    /// `None` if the object is none of our business just now.
    fn open<'a>(
        &'a self,
        job: &'a Job,
        stored: &Arc<RawObject>,
        memory: &'a mut Memory,
    ) -> Result<Option<Visit<'a, K>>, Failure> {
        let notes = memory.notes(&stored.uid);
        let object = if stored.deleting {
            // No filter applies: it would strand the finalizer.
            let owed = notes.finalized && !notes.released;
            (owed || self.env.claim.holds(stored)).then(|| self.decode(stored)).transpose()?
        } else {
            self.admit(stored)?
        };
        object.map(|object| Visit::new(self, job, stored, object, notes)).transpose()
    }

    fn admit(&self, stored: &RawObject) -> Result<Option<K>, Failure> {
        if !self.is_selected(stored) {
            return Ok(None);
        }
        Ok(Some(self.decode(stored)?).filter(|object| self.passes_filters(object)))
    }

    fn passes_filters(&self, object: &K) -> bool {
        self.behaviour.filters.iter().all(|filter| filter(object))
    }

    fn is_selected(&self, stored: &RawObject) -> bool {
        self.env.claim.is_of_our_class(stored) && stored.matches(&self.behaviour.labels)
    }

    fn decode(&self, stored: &RawObject) -> Result<K, Failure> {
        decode(stored).inspect_err(|failure| {
            self.env.record(stored, EventType::Warning, failure.shown_reason(), failure);
        })
    }

    async fn observe(&self, job: &Job, stored: &RawObject) -> Result<(), Failure> {
        if stored.deleting || !self.is_selected(stored) {
            return Ok(());
        }
        // The event about a misfit is the leader's to record.
        let object = decode(stored)?;
        if !self.passes_filters(&object) {
            return Ok(());
        }
        guarded(
            async { self.behaviour.hooks.observe(&object).await },
            self.behaviour.timeout,
            &job.interrupted,
        )
        .await
    }

    fn log(&self, failure: &Failure) {
        // As strings, which subscribers escape: a failure may quote what a user wrote into the object.
        let (reason, cause) = (failure.shown_reason(), failure.to_string());
        if matches!(failure.downcast_ref(), Some(WriteError::NoStatusSubresource(_))) {
            self.env.log_once(&cause);
        } else if failure.is_conflict() {
            tracing::debug!(cause, "the pass met a conflict and will be retried");
        } else if failure.is_waiting() {
            tracing::debug!(reason, cause, "the pass is waiting");
        } else if failure.is_permanent() {
            tracing::error!(reason, cause, "the pass failed and will not be retried");
        } else {
            tracing::warn!(reason, cause, "the pass failed and will be retried");
        }
    }
}

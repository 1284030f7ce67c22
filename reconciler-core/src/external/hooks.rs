//! Both hooks, from a description of the resource.

use std::time::Duration;

use super::{
    CreateError, ExternalResource, Phase,
    grace::Grace,
    sighting::{Seen, Sighting, find_by_id, look},
    status::Lent,
};
use crate::{Context, Failure, FinalizeKind, Object, Outcome, ReconcileKind};

/// The hooks for a kind whose objects each have one [`ExternalResource`]:
/// `Vpc::controller(client, External::new(vpcs))`.
///
/// Give the kind `#[reconciler(lazy_finalizer, status_first)]`. With the first, an object that never came
/// near a create can be deleted at once; with the second, its last status survives a crash.
#[derive(Debug)]
pub struct External<R> {
    resource: R,
    grace: Grace,
    poll: Duration,
    recheck: Duration,
}

impl<R> External<R> {
    /// Hooks that manage what `resource` describes.
    pub fn new(resource: R) -> Self {
        let grace = Grace::new(Duration::from_secs(60));
        Self { resource, grace, poll: Duration::from_secs(5 * 60), recheck: Duration::from_secs(5) }
    }

    /// How long after a create "not found" proves nothing. The default is one minute.
    ///
    /// It must exceed the time that a create can stay in flight after we gave up on it, plus the time
    /// until `find` shows it reliably. A longer one is safe, but delays the retry of a create of unknown
    /// outcome, and the deletion of an object that was just created.
    pub fn grace(mut self, period: Duration) -> Self {
        self.grace.period = period;
        self
    }

    /// How often a resource is checked for drift. The default is 5 minutes.
    ///
    /// # Panics
    /// If `interval` is zero.
    #[track_caller]
    pub fn poll(mut self, interval: Duration) -> Self {
        assert!(!interval.is_zero(), "the poll interval must be more than zero");
        self.poll = interval;
        self
    }

    /// How often the cloud is asked while a resource is yet to appear or to go. The default is 5 seconds.
    ///
    /// # Panics
    /// If `interval` is zero.
    #[track_caller]
    pub fn recheck(mut self, interval: Duration) -> Self {
        assert!(!interval.is_zero(), "the recheck interval must be more than zero");
        self.recheck = interval;
        self
    }
}

impl<K: Object, R: ExternalResource<K>> ReconcileKind<K> for External<R> {
    async fn reconcile_kind(&self, object: &mut K, ctx: &Context<K>) -> Result<Outcome, Failure> {
        let desired = self.resource.resolve(object, ctx).await?;
        let mut sighting = look(&self.resource, &self.grace, object, ctx).await?;
        if sighting.proves_absence() {
            self.show(object, None);
            if let Some(id) = self.resource.adopt(object) {
                sighting.standing.push(self.adopt(object, &id, ctx).await?);
            } else {
                self.create(object, &desired, ctx).await?;
                sighting = look(&self.resource, &self.grace, object, ctx).await?;
            }
        }

        let Sighting { standing, doubt } = sighting;
        // Until the grace is over, the token may also show the resource that ours replaces.
        let awaited = R::record(object).id().filter(|_| doubt.is_some()).map(str::to_owned);
        let is_ours = |seen: &&Seen<_>| awaited.as_ref().is_none_or(|id| id == R::id(&seen.observed));
        let Some(Seen { observed, phase }) = standing.first().filter(is_ours) else {
            return Err(self.unconfirmed(doubt, ctx));
        };
        let id = R::id(observed);
        R::record(object).set_id(Some(id));
        self.show(object, Some(observed));
        ctx.add_finalizer(object).await?;
        if doubt.is_none() && standing.len() > 1 {
            let ids = Vec::from_iter(standing.iter().map(|seen| R::id(&seen.observed))).join(", ");
            tracing::warn!(ids, "several resources have the object's token: is the grace too short?");
            ctx.warning("Duplicated", format!("{ids} all have this object's token; only {id} is in use"));
        }
        if let Phase::Deleting(progress) = phase {
            return Err(self.deleting(id, progress));
        }
        if let Some(other) = self.resource.adopt(object).filter(|other| other != id) {
            let message = format!("cannot adopt {other:?}: the object already has {id}");
            return Err(Failure::from(message).reason("AdoptionFailed").after(self.poll));
        }

        let lent = Lent::new(object, R::record);
        let asked = match self.resource.update(lent.object, &desired, observed, ctx).await? {
            Outcome::Done => self.poll,
            Outcome::Requeue(delay) => delay.min(self.poll),
        };
        Ok(Outcome::Requeue(doubt.map_or(asked, |left| left.min(asked))))
    }

    fn on_failure(&self, object: &K, failure: Failure) -> Failure {
        self.resource.on_failure(object, failure)
    }

    async fn observe_deletion(&self, last_seen: &K) -> Result<(), Failure> {
        self.grace.forget(last_seen.meta().uid.as_deref().unwrap_or_default());
        Ok(())
    }
}

impl<K: Object, R: ExternalResource<K>> FinalizeKind<K> for External<R> {
    async fn finalize_kind(&self, object: &mut K, ctx: &Context<K>) -> Result<Outcome, Failure> {
        if self.resource.retain(object) {
            let note = match R::record(object).id() {
                Some(id) => format!("Left {id} in place"),
                None => format!("Left in place whatever has the token {}", ctx.token()),
            };
            ctx.event("Retained", note);
            self.grace.forget(ctx.token());
            return Ok(Outcome::Done);
        }

        let mut sighting = self.look_at_remains(object, ctx).await?;
        if self.delete(object, &sighting.standing, ctx).await? {
            sighting = self.look_at_remains(object, ctx).await?;
        }
        if let Some(Seen { observed, phase }) = sighting.standing.first() {
            let progress = if let Phase::Deleting(progress) = phase { progress } else { "" };
            return Err(self.deleting(R::id(observed), progress));
        }
        if sighting.doubt.is_some() {
            return Err(self.unconfirmed(sighting.doubt, ctx));
        }
        R::record(object).set_id(None);
        self.show(object, None);
        self.grace.forget(ctx.token());
        Ok(Outcome::Done)
    }
}

/// The steps of the hooks.
impl<R> External<R> {
    async fn create<K: Object>(
        &self,
        object: &mut K,
        desired: &R::Desired,
        ctx: &Context<K>,
    ) -> Result<(), Failure>
    where
        R: ExternalResource<K>,
    {
        let lost = R::record(object).id().map(str::to_owned);
        ctx.add_finalizer(object).await?;
        ctx.save_intent(object, |object| R::record(object).begin_attempt(ctx.now())).await?;
        if let Some(id) = lost {
            ctx.warning("Vanished", format!("{id} no longer exists, and is made again"));
        }
        let mut attempt = self.grace.attempt(ctx.token(), R::record(object).mark());
        match self.resource.create(object, desired, ctx.token(), ctx).await {
            Ok(id) => {
                ctx.event("Created", format!("Created {id}"));
                R::record(object).set_id(Some(&id));
                Ok(())
            }
            Err(CreateError::Refused(failure)) => {
                R::record(object).clear_mark();
                Err(failure)
            }
            Err(CreateError::Unknown(failure)) => {
                attempt.cause = Some(failure.to_string());
                // Even after a permanent failure, someone has to look for what may have been made.
                Err(failure.after(self.recheck))
            }
        }
    }

    async fn adopt<K: Object>(
        &self,
        object: &mut K,
        id: &str,
        ctx: &Context<K>,
    ) -> Result<Seen<R::Observed>, Failure>
    where
        R: ExternalResource<K>,
    {
        let failure =
            |problem| Failure::from(format!("cannot adopt {id:?}: {problem}")).reason("AdoptionFailed");
        if id.is_empty() {
            return Err(failure("the id is empty").permanent());
        }
        let found = find_by_id(&self.resource, object, id, ctx).await?;
        let Some(seen) = found.filter(|seen| seen.phase != Phase::Deleted) else {
            return Err(failure("it does not exist").after(self.poll));
        };
        ctx.add_finalizer(object).await?;
        // It has no token, so a deletion can find it only by this.
        ctx.save_intent(object, |object| R::record(object).set_id(Some(id))).await?;
        ctx.event("Adopted", format!("Adopted {id}"));
        Ok(seen)
    }

    async fn look_at_remains<K: Object>(
        &self,
        object: &mut K,
        ctx: &Context<K>,
    ) -> Result<Sighting<R::Observed>, Failure>
    where
        R: ExternalResource<K>,
    {
        let sighting = look(&self.resource, &self.grace, object, ctx).await?;
        if let Some(Seen { observed, .. }) = sighting.standing.first() {
            if R::record(object).id().is_none() {
                R::record(object).set_id(Some(R::id(observed)));
            }
            self.show(object, Some(observed));
        }
        Ok(sighting)
    }

    /// Asks for the deletions that are not under way, and tells whether there were any.
    async fn delete<K: Object>(
        &self,
        object: &K,
        standing: &[Seen<R::Observed>],
        ctx: &Context<K>,
    ) -> Result<bool, Failure>
    where
        R: ExternalResource<K>,
    {
        let mut result = Ok(false);
        for Seen { observed, phase } in standing {
            if matches!(phase, Phase::Deleting(_)) {
                continue;
            }
            self.resource.delete(object, observed, ctx).await?;
            result = result.and(match phase {
                Phase::DeleteFailed(cause) => {
                    let message = format!(
                        "the deletion of {} failed, and was asked for again: {cause}",
                        R::id(observed)
                    );
                    Err(Failure::from(message).reason("DeleteFailed").after(self.recheck))
                }
                _ => Ok(true),
            });
        }
        result
    }

    fn show<K>(&self, object: &mut K, observed: Option<&R::Observed>)
    where
        R: ExternalResource<K>,
    {
        self.resource.show(Lent::new(object, R::record).object, observed);
    }

    fn deleting(&self, id: &str, progress: &str) -> Failure {
        let separator = if progress.is_empty() { "" } else { ": " };
        Failure::waiting("Deleting", format!("{id} is being deleted{separator}{progress}"))
            .after(self.recheck)
    }

    /// The message counts no seconds down, which would cost a write each time.
    fn unconfirmed<K: Object>(&self, doubt: Option<Duration>, ctx: &Context<K>) -> Failure {
        let mut message = format!(
            "the resource is not visible, but may appear until {:?} after its create",
            self.grace.period
        );
        if let Some(cause) = self.grace.cause(ctx.token()) {
            message = format!("{message}, which failed: {cause}");
        }
        Failure::waiting("CreatePending", message)
            .after(doubt.map_or(self.recheck, |left| left.min(self.recheck)))
    }
}

//! One look at the cloud, and what may be concluded from it.

use std::time::Duration;

use super::{ExternalResource, Lookup, Phase, grace::Grace};
use crate::{Context, Failure, Object};

pub(super) struct Seen<T> {
    pub(super) observed: T,
    pub(super) phase: Phase,
}

pub(super) struct Sighting<T> {
    /// The object's resources that are not deleted: the one in status first, those being deleted last.
    pub(super) standing: Vec<Seen<T>>,
    /// What was left of the grace when the look began. With any, there may be more than was seen.
    pub(super) doubt: Option<Duration>,
}

impl<T> Sighting<T> {
    pub(super) fn proves_absence(&self) -> bool {
        self.standing.is_empty() && self.doubt.is_none()
    }
}

/// Finds the object's resources. A look that begins after the grace, and succeeds, ends the mark.
pub(super) async fn look<K: Object, R: ExternalResource<K>>(
    resource: &R,
    grace: &Grace,
    object: &mut K,
    ctx: &Context<K>,
) -> Result<Sighting<R::Observed>, Failure> {
    let record = R::record(object).clone();
    let doubt = grace.left(ctx.token(), record.mark());
    let mut seen = Vec::from_iter(match record.id() {
        Some(id) => find_by_id(resource, object, id, ctx).await?,
        None => None,
    });
    // The look that ends a mark also goes by token, to notice what an earlier attempt has left.
    if seen.iter().all(|seen| seen.phase == Phase::Deleted) || record.is_pending() && doubt.is_none() {
        let answered = record.id().filter(|_| !seen.is_empty());
        let tagged = resource.find(object, Lookup::Token(ctx.token()), ctx).await?;
        let others = tagged.into_iter().filter(|observed| Some(R::id(observed)) != answered);
        seen.extend(others.map(|observed| Seen { phase: resource.phase(object, &observed), observed }));
    }
    seen.retain(|seen| seen.phase != Phase::Deleted);
    seen.sort_by_key(|seen| {
        (Some(R::id(&seen.observed)) != record.id(), matches!(seen.phase, Phase::Deleting(_)))
    });
    if doubt.is_none() {
        R::record(object).clear_mark();
    }
    Ok(Sighting { standing: seen, doubt })
}

pub(super) async fn find_by_id<K: Object, R: ExternalResource<K>>(
    resource: &R,
    object: &K,
    id: &str,
    ctx: &Context<K>,
) -> Result<Option<Seen<R::Observed>>, Failure> {
    // A cloud that matches by prefix or pattern must not hand us someone else's resource.
    let found = resource.find(object, Lookup::Id(id), ctx).await?.into_iter().find(|it| R::id(it) == id);
    Ok(found.map(|observed| Seen { phase: resource.phase(object, &observed), observed }))
}

//! Requests whose answers reach the cache, so that no later read is older.

use std::sync::{Arc, Weak};

use futures::{FutureExt, TryFutureExt};
use tokio::time::{Instant, timeout_at};

use super::{Cache, Health, Lookup, Store};
use crate::api::{Endpoint, ObjectKey, RawObject, Reply, code_of};

pub(crate) struct WriteThrough {
    pub(crate) endpoint: Endpoint,
    /// `None` where the pass runs under someone else's controller.
    pub(crate) cache: Option<Arc<Cache>>,
}

impl WriteThrough {
    /// From the cache, unless that cannot tell. What is outside its namespace or labels is not found.
    pub(crate) async fn read(&self, key: &ObjectKey) -> kube::Result<Option<Arc<RawObject>>> {
        let Some(cache) = &self.cache else { return self.fetch(key).await };
        if !cache.scope.covers(key.namespace()) {
            return Ok(None);
        }
        let lookup = if cache.health() == Health::Synced { cache.store().get(key) } else { Lookup::Unsure };
        let found = match lookup {
            Lookup::Found(object) => Some(object),
            Lookup::Absent => None,
            Lookup::Unsure => self.fetch(key).await?,
        };
        Ok(found.filter(|object| object.matches(&cache.scope.labels)))
    }

    /// From the server.
    pub(crate) async fn fetch(&self, key: &ObjectKey) -> kube::Result<Option<Arc<RawObject>>> {
        let before = self.cache.as_ref().and_then(|cache| cache.store().last_known(key).cloned());
        let object = self.get(key, before.as_deref()).await?;
        self.tell(|store| match &object {
            Some(object) => store.answered(object),
            None => store.answered_absent(key, before.as_ref()),
        });
        Ok(object)
    }

    /// The current state of `known`, or `None` if it is gone. A successor of the same name is left for
    /// the watch to show, so that it comes after the deletion.
    pub(crate) async fn refetch(&self, known: &Arc<RawObject>) -> kube::Result<Option<Arc<RawObject>>> {
        let fresh = self.get(&known.key, Some(known)).await?.filter(|fresh| fresh.uid == known.uid);
        self.answered(known, fresh.as_ref());
        Ok(fresh)
    }

    pub(crate) fn write<'a>(
        &'a self,
        key: &'a ObjectKey,
        request: impl Future<Output = kube::Result<Reply>>,
    ) -> impl Future<Output = kube::Result<Reply>> {
        self.guarded(key, request).inspect_ok(|reply| self.spread(&reply.object, Store::answered))
    }

    /// Waits until the watch has shown our last write to `key`, but not past `deadline`.
    pub(crate) async fn await_echo(&self, key: &ObjectKey, deadline: Instant) {
        if Instant::now() < deadline
            && let Some(echo) = self.cache.as_ref().and_then(|cache| cache.store().echo(key))
        {
            let _ = timeout_at(deadline, echo).await;
        }
    }

    /// Runs a write. If it ends without a clear answer or is cancelled, the next read asks the server.
    // No `async fn`, which would hold `request` twice.
    pub(crate) fn guarded<'a, T>(
        &'a self,
        key: &'a ObjectKey,
        request: impl Future<Output = kube::Result<T>>,
    ) -> impl Future<Output = kube::Result<T>> {
        let doubt = Doubt { through: self, key: Some(key) };
        request.inspect(move |result| doubt.settle(result.as_ref().err()))
    }

    /// `known` is now `current`, or gone.
    pub(crate) fn answered(&self, known: &Arc<RawObject>, current: Option<&Arc<RawObject>>) {
        match current {
            Some(current) => self.spread(current, Store::answered),
            None => self.spread(known, Store::answered_gone),
        }
    }

    pub(crate) fn surely_changed_nothing(error: &kube::Error) -> bool {
        matches!(code_of(error), Some(400..500)) || matches!(error, kube::Error::BuildRequest(_))
    }

    async fn get(&self, key: &ObjectKey, known: Option<&RawObject>) -> kube::Result<Option<Arc<RawObject>>> {
        let fresh = self.endpoint.get(key).await?;
        if let (Some(cache), Some(fresh), Some(known)) = (&self.cache, &fresh, known)
            && fresh.version < known.version
        {
            tracing::warn!("the API server went back to an older version, as after a restore; listing again");
            cache.request_relist();
        }
        Ok(fresh)
    }

    /// Tells every cache whose watch is going to show `object`.
    fn spread(&self, object: &Arc<RawObject>, update: fn(&mut Store, &Arc<RawObject>)) {
        let Some(cache) = &self.cache else { return };
        update(&mut cache.store(), object);
        for peer in cache.peers.lock().iter().filter_map(Weak::upgrade) {
            if peer.health() == Health::Synced && peer.scope.surely_holds(object) {
                update(&mut peer.store(), object);
            }
        }
    }

    fn tell(&self, update: impl FnOnce(&mut Store)) {
        if let Some(cache) = &self.cache {
            update(&mut cache.store());
        }
    }
}

struct Doubt<'a> {
    through: &'a WriteThrough,
    key: Option<&'a ObjectKey>,
}

impl Doubt<'_> {
    fn settle(mut self, error: Option<&kube::Error>) {
        if error.is_none_or(WriteThrough::surely_changed_nothing) {
            self.key = None;
        }
    }
}

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.through.tell(|store| store.unanswered(key));
        }
    }
}

//! The caches of a process, one per kind and scope.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use kube::Client;
use tokio::{task::JoinSet, time::timeout};

use super::{Cache, Health, Scope};
use crate::clock::Dice;

/// A CRD or a role binding that was applied together with the operator takes a moment to have effect.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(crate) struct Watches(Vec<Arc<Cache>>);

impl Watches {
    pub(crate) fn cache_for(&mut self, scope: &Scope) -> Arc<Cache> {
        if let Some(cache) = self.0.iter().find(|cache| cache.scope == *scope) {
            return cache.clone();
        }
        let cache = Cache::new(scope.clone());
        for peer in self.0.iter().filter(|peer| peer.scope.kind == scope.kind) {
            peer.peers.lock().push(Arc::downgrade(&cache));
            cache.peers.lock().push(Arc::downgrade(peer));
        }
        self.0.push(cache.clone());
        cache
    }

    /// The tasks end only by a panic, or when `tasks` is dropped.
    pub(crate) fn spawn<T: Send + 'static>(&self, tasks: &mut JoinSet<T>, client: &Client, dice: &Dice) {
        for cache in &self.0 {
            let watching = cache.clone().run(client.clone(), dice.clone());
            tasks.spawn(async { match watching.await {} });
        }
    }

    #[cfg(feature = "metrics")]
    pub(crate) fn are_synced(&self) -> bool {
        self.0.iter().all(|cache| cache.health() == Health::Synced)
    }

    /// Resolves when each cache is filled or has failed once. Reads of such a one fail and say why.
    pub(crate) async fn tried(&self) {
        join_all(self.0.iter().map(|cache| cache.health_when(|health| *health != Health::Starting))).await;
    }

    /// Resolves when every cache is as new as the server was at the call.
    pub(crate) async fn catch_up(&self) {
        join_all(self.0.iter().map(|cache| cache.catch_up())).await;
    }
}

impl Cache {
    /// Waits for the first list, and gives up if the server keeps refusing it.
    pub(crate) async fn filled(&self) -> Result<(), String> {
        loop {
            let answered =
                self.health_when(|health| matches!(health, Health::Synced | Health::Refused(_))).await;
            let Health::Refused(problem) = answered else { return Ok(()) };
            let relented =
                timeout(PATIENCE, self.health_when(|health| !matches!(health, Health::Refused(_))));
            relented.await.map_err(|_| problem)?;
        }
    }
}

//! What must hold between acquiring a bucket and its first pass: no rival, and caches that have caught up.

use std::time::Duration;

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};
use tracing::warn;

use super::{board::Board, candidate::Candidate};

/// Buckets that are gained within this time share one catch-up, which lists every kind.
const GATHER: Duration = Duration::from_millis(100);

/// Asks whether passes may start on a bucket that was just acquired. Dropped to say no.
pub(super) type Clearance = oneshot::Sender<()>;

impl Candidate {
    /// Answers the buckets that were just acquired.
    pub(super) async fn clear<F: Future<Output = ()>>(
        &self,
        mut requests: mpsc::UnboundedReceiver<Clearance>,
        catch_up: impl Fn() -> F,
    ) {
        while let Some(first) = requests.recv().await {
            if self.rules.is_sharded() {
                sleep(GATHER).await;
            }
            let mut waiting = vec![first];
            waiting.extend(std::iter::from_fn(|| requests.try_recv().ok()));
            waiting.retain(|clearance| !clearance.is_closed());
            if waiting.is_empty() || self.has_rival().await {
                continue;
            }
            catch_up().await;
            for clearance in waiting {
                // Nobody listens if the bucket was lost meanwhile.
                clearance.send(()).ok();
            }
        }
    }

    /// Replicas with different numbers of buckets write to different Leases, so no compare-and-swap
    /// keeps them apart. Each lists after it has written: at least one of them sees the other.
    async fn has_rival(&self) -> bool {
        loop {
            let sent = Instant::now();
            match self.leases.list().await {
                Ok(list) => {
                    let mut board = self.board.borrow().clone().unwrap_or_else(|| Board::new(&self.rules));
                    board.saw_list(list.items, Instant::now());
                    return board.rival(self.rules.buckets.get(), sent).is_some();
                }
                Err(error) => warn!(%error, namespace = self.rules.namespace, "cannot list Leases"),
            }
            self.pause().await;
        }
    }
}

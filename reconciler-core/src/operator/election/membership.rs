//! The Leases by which replicas ask for a share of the buckets.

use std::convert::Infallible;

use kube::ResourceExt;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::{candidate::Candidate, plan};

impl Candidate {
    /// Asks for a share until shutdown. Leaves at once then, so that the others take each bucket as
    /// soon as it is drained.
    pub(super) async fn be_a_member(&self) {
        if !self.rules.is_sharded() {
            return;
        }
        self.shutdown.run_until_cancelled(self.announce()).await;
        if let Err(error) = self.leases.vacate(self.member).await {
            warn!(%error, "cannot delete this replica's own Lease; its share moves when that expires");
        }
    }

    async fn announce(&self) -> Infallible {
        let mut claim = None;
        loop {
            let written = match &claim {
                Some(claim) => self.leases.renew(claim).await,
                None => {
                    async { self.leases.acquire(self.member, self.leases.get(self.member).await?).await }
                        .await
                }
            };
            claim = written.inspect_err(|error| warn!(%error, "cannot renew this replica's own Lease")).ok();
            sleep(self.rules.retry_period).await;
        }
    }

    /// The holder of the first bucket deletes the Leases that nobody needs. A plain election leaves them,
    /// and so needs no right to delete.
    pub(super) async fn tidy(&self) -> Infallible {
        let terms = self.leadership.subscribe();
        loop {
            self.pause().await;
            if !self.rules.is_sharded() || terms.borrow()[0].term().is_none() {
                continue;
            }
            let leftovers = (self.board.borrow().as_ref())
                .map(|board| plan::leftovers(board, self.rules.buckets.get(), Instant::now()));
            for lease in leftovers.unwrap_or_default() {
                if let Err(error) = self.leases.discard(&lease).await {
                    warn!(%error, lease = lease.name_any(), "cannot delete a Lease that is no longer used");
                }
            }
        }
    }
}

//! Watches the Leases, and tells each bucket's contender what to do about them.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures::StreamExt;
use kube::api::WatchEvent;
use tokio::{
    select,
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::{info, warn};

use super::{
    board::{Board, version_of},
    candidate::Candidate,
    leases::LeaseError,
    plan::{self, Order},
};
use crate::{api::Version, source::Watches};

/// Keeps a server that ends every watch at once from being asked in a hot loop.
const RELIST_PAUSE: Duration = Duration::from_millis(250);

impl Candidate {
    /// Keeps the board up to date.
    pub(super) async fn observe(&self, watches: &Watches) -> Infallible {
        let mut reached = None;
        loop {
            match self.list_and_watch(watches, &mut reached).await {
                Ok(()) => sleep(RELIST_PAUSE).await,
                Err(error) => {
                    warn!(%error, namespace = self.rules.namespace, "cannot watch Leases");
                    self.pause().await;
                }
            }
        }
    }

    /// `reached` is the last version that was seen.
    async fn list_and_watch(
        &self,
        watches: &Watches,
        reached: &mut Option<Version>,
    ) -> Result<(), LeaseError> {
        let list = self.leases.list().await?;
        let version = list.metadata.resource_version.unwrap_or_default();
        // This watch is never silent for long, so it may be the first to know. A hand-over compares versions.
        if reached.replace(version.as_str().into()) > *reached {
            warn!(
                "the API server went back to an older version, as after a restore; listing every kind again"
            );
            watches.list_again();
        }
        self.note(|board, now| board.saw_list(list.items, now));
        let mut events = pin!(self.leases.watch(&version).await?);
        // Somebody renews all the time, so a watch that stays silent for this long is dead.
        let patience = self.rules.request_timeout().max(self.rules.retry_period * 2);
        while let Ok(Some(event)) = timeout(patience, events.next()).await {
            match event.map_err(LeaseError::Request)? {
                WatchEvent::Added(lease) | WatchEvent::Modified(lease) => {
                    *reached = version_of(&lease);
                    self.note(|board, now| board.saw(lease, now));
                }
                WatchEvent::Deleted(lease) => self.note(|board, now| board.saw_deleted(lease, now)),
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(status) if status.code == 410 => break,
                WatchEvent::Error(status) => return Err(LeaseError::Request(kube::Error::Api(status))),
            }
        }
        Ok(())
    }

    fn note(&self, news: impl FnOnce(&mut Board, Instant)) {
        self.board
            .send_modify(|board| news(board.get_or_insert_with(|| Board::new(&self.rules)), Instant::now()));
    }

    /// Plans anew whenever a Lease changes or expires.
    pub(super) async fn give_orders(&self, orders: &[watch::Sender<Order>]) -> Infallible {
        let buckets = self.rules.buckets.get();
        let mut boards = self.board.subscribe();
        let mut known_rival = None;
        loop {
            let now = Instant::now();
            let next_expiry = boards.borrow_and_update().as_ref().and_then(|board| {
                for (sender, new) in
                    orders.iter().zip(plan::orders(board, self.leases.identity(), buckets, now))
                {
                    sender.send_if_modified(|order| std::mem::replace(order, new) != *order);
                }
                let rival = board.rival(buckets, now);
                if let Some(theirs) = rival.filter(|_| rival != known_rival) {
                    info!(
                        theirs,
                        ours = buckets,
                        "waiting for replicas with another number of buckets to leave"
                    );
                }
                known_rival = rival;
                board.next_expiry(now)
            });
            select! {
                biased;
                _ = boards.changed() => {}
                () = sleep_until(next_expiry.unwrap_or(now)), if next_expiry.is_some() => {}
            }
        }
    }
}

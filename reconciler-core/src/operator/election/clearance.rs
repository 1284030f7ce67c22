//! What must hold between acquiring a bucket and its first pass: no rival, and caches that have caught up.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};
use tracing::warn;

use super::{board::Board, candidate::Candidate, farewell};
use crate::source::{Handover, Watches};

/// Buckets that come without a hand-over within this time share one list of each kind.
const GATHER: Duration = Duration::from_millis(100);

/// Asks whether passes may start on a bucket that was just acquired.
pub(super) struct Clearance {
    /// The Lease as its last holder left it.
    pub(super) former: Option<Lease>,
    /// Dropped to say no.
    pub(super) granted: oneshot::Sender<()>,
}

impl Candidate {
    /// Answers the buckets that were just acquired.
    pub(super) async fn clear(&self, mut requests: mpsc::UnboundedReceiver<Clearance>, watches: &Watches) {
        while let Some(first) = requests.recv().await {
            if self.rules.is_sharded() && first.former.as_ref().and_then(farewell::read).is_none() {
                sleep(GATHER).await;
            }
            let mut waiting = vec![first];
            waiting.extend(std::iter::from_fn(|| requests.try_recv().ok()));
            waiting.retain(|clearance| !clearance.granted.is_closed());
            if waiting.is_empty() {
                continue;
            }
            let Some(board) = self.board_without_rival().await else { continue };
            let handover = |clearance: &Clearance| -> Option<Handover> {
                clearance
                    .former
                    .as_ref()
                    .filter(|lease| board.is_after_rivals(lease))
                    .and_then(farewell::read)
            };
            let handovers = Vec::from_iter(waiting.iter().map(|it| handover(it).unwrap_or_default()));
            watches.catch_up(&self.client, &handovers).await;
            for clearance in waiting {
                // Nobody listens if the bucket was lost meanwhile.
                clearance.granted.send(()).ok();
            }
        }
    }

    /// Replicas with different numbers of buckets write to different Leases, so no compare-and-swap
    /// keeps them apart. Each lists after it has written: at least one of them sees the other.
    async fn board_without_rival(&self) -> Option<Board> {
        loop {
            let sent = Instant::now();
            match self.leases.list().await {
                Ok(list) => {
                    let mut board = self.board.borrow().clone().unwrap_or_else(|| Board::new(&self.rules));
                    board.saw_list(list.items, Instant::now());
                    return board.rival(self.rules.buckets.get(), sent).is_none().then_some(board);
                }
                Err(error) => warn!(%error, namespace = self.rules.namespace, "cannot list Leases"),
            }
            self.pause().await;
        }
    }
}

//! One bucket, over and over: acquire it, renew it while passes run, drain it, release it.

use std::pin::pin;

use k8s_openapi::api::coordination::v1::Lease;
use tokio::{
    select,
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until, timeout},
};
use tracing::{debug, info, warn};

use super::{
    board::holder,
    candidate::Candidate,
    clearance::Clearance,
    leases::{Claim, LeaseError},
    plan::{Order, Wish},
    seat::Seat,
};
use crate::{
    controller::Expiry,
    source::{Handover, Watches},
};

pub(super) struct Contender<'a> {
    pub(super) candidate: &'a Candidate,
    pub(super) watches: &'a Watches,
    pub(super) index: usize,
    pub(super) seat: Seat,
    pub(super) orders: watch::Receiver<Order>,
    pub(super) clearances: mpsc::UnboundedSender<Clearance>,
}

/// Why a bucket is given up of our own accord.
enum Reason {
    /// With what the next holder must see, unless we never came to see what the last one wrote.
    Unwanted(Option<Handover>),
    NotCleared,
}

impl Contender<'_> {
    /// Ends after shutdown, with the bucket released.
    pub(super) async fn run(self) {
        while let Some(seen) = self.next_chance().await {
            match self.candidate.leases.acquire(self.seat, seen.clone()).await {
                Ok(claim) => self.hold(claim, seen.clone()).await,
                Err(LeaseError::Changed) => debug!("another replica was first"),
                Err(error) => warn!(%error, "cannot acquire the Lease"),
            }
            // `seen` is outdated, or the server has trouble with it: no use in trying it again at once.
            let mut orders = self.orders.clone();
            select! {
                biased;
                () = self.candidate.shutdown.cancelled() => {}
                _ = orders.wait_for(|order| order.lease != seen) => {}
                () = self.candidate.pause() => {}
            }
        }
    }

    /// The version to replace once the bucket is ours to take, or `None` on shutdown.
    async fn next_chance(&self) -> Option<Option<Lease>> {
        let mut orders = self.orders.clone();
        select! {
            biased;
            () = self.candidate.shutdown.cancelled() => None,
            order = orders.wait_for(|order| order.wish == Wish::Take) => Some(order.ok()?.lease.clone()),
        }
    }

    /// `former` is the Lease as we found it.
    async fn hold(&self, mut claim: Claim, former: Option<Lease>) {
        info!("acquired the Lease");
        let expiry = Expiry::at(claim.sent + self.candidate.rules.renew_deadline);
        let reason = select! {
            biased;
            // This drops `serve` with its term, which cancels the passes.
            error = self.keep_renewing(&mut claim, &expiry) => {
                warn!(%error, "lost the Lease; its passes are cancelled");
                return;
            }
            reason = self.serve(&expiry, former) => reason,
        };
        let handover = match &reason {
            Reason::Unwanted(handover) => handover.as_ref(),
            Reason::NotCleared => None,
        };
        match self.candidate.leases.release(&claim, handover).await {
            Ok(()) => info!("released the Lease"),
            Err(error) => {
                warn!(%error, "cannot release the Lease; other replicas must wait for it to expire");
            }
        }
        if matches!(reason, Reason::NotCleared) {
            // The rival may have stepped back too. Jitter decides who comes first next time.
            self.candidate.shutdown.run_until_cancelled(self.candidate.pause()).await;
        }
    }

    /// Returns only when the Lease is lost.
    async fn keep_renewing(&self, claim: &mut Claim, expiry: &Expiry) -> LeaseError {
        let Candidate { leases, rules, .. } = self.candidate;
        let mut orders = self.orders.clone();
        orders.mark_unchanged();
        let mut due = claim.sent + rules.retry_period;
        loop {
            let renewal = async {
                select! {
                    biased;
                    () = sleep_until(due) => {}
                    () = disputed(&mut orders, leases.identity()) => {}
                }
                due = Instant::now() + rules.retry_period;
                leases.renew(claim).await
            };
            let renewed = select! {
                biased;
                () = sleep_until(expiry.end()) => {
                    return LeaseError::TimedOut(rules.renew_deadline);
                }
                renewed = renewal => renewed,
            };
            match renewed {
                Ok(renewed) => {
                    expiry.postpone(renewed.sent + rules.renew_deadline);
                    *claim = renewed;
                }
                Err(error @ LeaseError::Taken(_)) => return error,
                Err(error) => warn!(%error, "cannot renew the Lease"),
            }
        }
    }

    /// Lets passes run for as long as the bucket is wanted, and returns when the last has ended.
    async fn serve(&self, expiry: &Expiry, former: Option<Lease>) -> Reason {
        let mut unwanted = pin!(self.unwanted());
        select! {
            biased;
            () = &mut unwanted => return Reason::Unwanted(None),
            cleared = self.clearance(former) => if !cleared {
                return Reason::NotCleared;
            },
        }
        let term = self.candidate.leadership.open(self.index, Some(expiry.clone()));
        unwanted.await;
        term.drain(self.candidate.grace).await;
        Reason::Unwanted(Some(self.watches.hand_over().await))
    }

    async fn clearance(&self, former: Option<Lease>) -> bool {
        let (granted, mut answer) = oneshot::channel();
        if self.clearances.send(Clearance { former, granted }).is_err() {
            return false;
        }
        loop {
            match timeout(self.candidate.rules.renew_deadline, &mut answer).await {
                Ok(answer) => return answer.is_ok(),
                Err(_) => warn!("holding the Lease, but no pass runs until the caches have caught up"),
            }
        }
    }

    async fn unwanted(&self) {
        let mut orders = self.orders.clone();
        select! {
            biased;
            () = self.candidate.shutdown.cancelled() => {}
            _ = orders.wait_for(|order| order.wish == Wish::Leave) => {}
        }
    }
}

/// Waits for news that the Lease is gone or not ours. The news may be old: the renewal finds out.
async fn disputed(orders: &mut watch::Receiver<Order>, me: &str) {
    while orders.changed().await.is_ok() {
        if orders.borrow_and_update().lease.as_ref().and_then(holder) != Some(me) {
            return;
        }
    }
    std::future::pending::<()>().await;
}

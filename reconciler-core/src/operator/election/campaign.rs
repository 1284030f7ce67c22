//! One replica's part in an election: the loops that serve all of its buckets.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures::{StreamExt, future::join_all};
use kube::{Client, ResourceExt, api::WatchEvent};
use tokio::{
    join, select,
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, info_span, warn};

use super::{
    Rules,
    board::Board,
    hold::{Clearance, Contender},
    leases::{LeaseError, Leases},
    plan::{self, Order, Wish},
    seat::Seat,
};
use crate::{
    clock::{Clock, Dice},
    controller::Leadership,
};

/// Buckets that are gained within this time share one catch-up, which lists every kind.
const GATHER: Duration = Duration::from_millis(100);
/// Keeps a server that ends every watch at once from being asked in a hot loop.
const RELIST_PAUSE: Duration = Duration::from_millis(250);

pub(in crate::operator) struct Campaign {
    pub(super) rules: Rules,
    pub(super) leases: Leases,
    pub(super) leadership: Leadership,
    pub(super) shutdown: CancellationToken,
    /// How long the hooks of a bucket get to end when it is given up.
    pub(super) grace: Duration,
    dice: Dice,
    member: Seat,
    /// `None` until the first list.
    board: watch::Sender<Option<Board>>,
}

impl Campaign {
    pub(in crate::operator) fn new(
        client: Client,
        rules: Rules,
        leadership: Leadership,
        shutdown: CancellationToken,
        grace: Duration,
        clock: Clock,
        dice: Dice,
    ) -> Self {
        let id = dice.id();
        let name = rules.identity.clone().unwrap_or_else(|| {
            hostname::get().map_or_else(|_| rules.name.clone(), |name| name.to_string_lossy().into_owned())
        });
        Self {
            leases: Leases::new(client, rules.clone(), format!("{name}_{id:016x}"), clock),
            member: Seat::Member { id, of: rules.buckets.get() },
            board: watch::Sender::new(None),
            rules,
            leadership,
            shutdown,
            grace,
            dice,
        }
    }

    /// Opens a term for each bucket that this replica gains, after awaiting `catch_up`. Ends after
    /// shutdown, when every bucket is drained and released.
    pub(in crate::operator) async fn run<F: Future<Output = ()>>(self, catch_up: impl Fn() -> F) {
        info!(identity = self.leases.identity(), buckets = self.rules.buckets, "joining the election");
        let (clearances, requests) = mpsc::unbounded_channel();
        let orders: Vec<_> =
            self.rules.seats().map(|_| watch::Sender::new(Order { wish: Wish::Wait, lease: None })).collect();
        let contenders = self.rules.seats().zip(&orders).enumerate().map(|(index, (seat, orders))| {
            let (orders, clearances) = (orders.subscribe(), clearances.clone());
            Contender { campaign: &self, index, seat, orders, clearances }
                .run()
                .instrument(info_span!("election", lease = seat.lease_name(&self.rules.name)))
        });
        let contenders = join_all(contenders);
        select! {
            biased;
            _ = async { join!(contenders, self.be_a_member()) } => {}
            never = self.observe() => match never {},
            never = self.give_orders(&orders) => match never {},
            () = self.clear(requests, catch_up) => {}
            never = self.tidy() => match never {},
        }
    }

    pub(super) async fn pause(&self) {
        sleep(self.dice.jitter(self.rules.retry_period)).await;
    }

    /// Keeps the board up to date.
    async fn observe(&self) -> Infallible {
        loop {
            match self.list_and_watch().await {
                Ok(()) => sleep(RELIST_PAUSE).await,
                Err(error) => {
                    warn!(%error, namespace = self.rules.namespace, "cannot watch Leases");
                    self.pause().await;
                }
            }
        }
    }

    async fn list_and_watch(&self) -> Result<(), LeaseError> {
        let list = self.leases.list().await?;
        self.note(|board, now| board.saw_list(list.items, now));
        let version = list.metadata.resource_version.unwrap_or_default();
        let mut events = pin!(self.leases.watch(&version).await?);
        // Somebody renews all the time, so a watch that stays silent for this long is dead.
        let patience = self.rules.request_timeout().max(self.rules.retry_period * 2);
        while let Ok(Some(event)) = timeout(patience, events.next()).await {
            match event.map_err(LeaseError::Request)? {
                WatchEvent::Added(lease) | WatchEvent::Modified(lease) => {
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
    async fn give_orders(&self, orders: &[watch::Sender<Order>]) -> Infallible {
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

    /// Answers the buckets that were just acquired.
    async fn clear<F: Future<Output = ()>>(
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

    /// Asks for a share until shutdown. Leaves at once then, so that the others take each bucket as
    /// soon as it is drained.
    async fn be_a_member(&self) {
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
    async fn tidy(&self) -> Infallible {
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

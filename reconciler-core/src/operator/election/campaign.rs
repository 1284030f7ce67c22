//! One replica's part in an election: its loops, run together.

use futures::future::join_all;
use tokio::{
    join, select,
    sync::{mpsc, watch},
};
use tracing::{Instrument, info, info_span};

use super::{
    candidate::Candidate,
    hold::Contender,
    plan::{Order, Wish},
};
use crate::source::Watches;

impl Candidate {
    /// Opens a term for each bucket that this replica gains, once `watches` have caught up. Ends after
    /// shutdown, when every bucket is drained and released.
    pub(in crate::operator) async fn campaign(self, watches: &Watches) {
        info!(identity = self.leases.identity(), buckets = self.rules.buckets, "joining the election");
        let (clearances, requests) = mpsc::unbounded_channel();
        let orders: Vec<_> =
            self.rules.seats().map(|_| watch::Sender::new(Order { wish: Wish::Wait, lease: None })).collect();
        let contenders = self.rules.seats().zip(&orders).enumerate().map(|(index, (seat, orders))| {
            let (orders, clearances) = (orders.subscribe(), clearances.clone());
            Contender { candidate: &self, watches, index, seat, orders, clearances }
                .run()
                .instrument(info_span!("election", lease = seat.lease_name(&self.rules.name)))
        });
        let contenders = join_all(contenders);
        select! {
            biased;
            _ = async { join!(contenders, self.be_a_member()) } => {}
            never = self.observe(watches) => match never {},
            never = self.give_orders(&orders) => match never {},
            () = self.clear(requests, watches) => {}
            never = self.tidy() => match never {},
        }
    }
}

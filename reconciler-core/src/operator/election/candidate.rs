//! What the loops of one replica's campaign share.

use std::time::Duration;

use kube::Client;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{board::Board, leases::Leases, seat::Seat, settings::Rules};
use crate::{
    clock::{Clock, Dice},
    controller::Leadership,
};

pub(in crate::operator) struct Candidate {
    pub(super) rules: Rules,
    pub(super) client: Client,
    pub(super) leases: Leases,
    pub(super) leadership: Leadership,
    pub(super) shutdown: CancellationToken,
    /// How long the hooks of a bucket get to end when it is given up.
    pub(super) grace: Duration,
    dice: Dice,
    pub(super) member: Seat,
    /// `None` until the first list.
    pub(super) board: watch::Sender<Option<Board>>,
}

impl Candidate {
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
            leases: Leases::new(client.clone(), rules.clone(), format!("{name}_{id:016x}"), clock),
            member: Seat::Member { id, of: rules.buckets.get() },
            board: watch::Sender::new(None),
            rules,
            client,
            leadership,
            shutdown,
            grace,
            dice,
        }
    }

    pub(super) async fn pause(&self) {
        sleep(self.dice.jitter(self.rules.retry_period)).await;
    }
}

//! Holding a hook, or a request, at a chosen point.

use std::sync::Arc;

use tokio::sync::{Semaphore, watch};

use crate::{PATIENCE, within};

/// Stops whoever comes to it until the test lets them on. It starts closed; clones are the same gate.
#[derive(Clone, Debug)]
pub struct Gate {
    tickets: Arc<Semaphore>,
    arrivals: watch::Sender<usize>,
}

impl Default for Gate {
    fn default() -> Self {
        Self { tickets: Arc::new(Semaphore::new(0)), arrivals: watch::Sender::new(0) }
    }
}

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// For the hook: arrives, and waits to be let on.
    pub async fn pass(&self) {
        self.arrivals.send_modify(|count| *count += 1);
        if let Ok(ticket) = self.tickets.acquire().await {
            ticket.forget();
        }
    }

    /// Waits until there have been `count` arrivals in all.
    pub async fn reached(&self, count: usize) {
        let mut arrivals = self.arrivals.subscribe();
        let what = format!("arrival {count} at the gate");
        within(PATIENCE, &what, arrivals.wait_for(|&arrived| arrived >= count)).await.unwrap();
    }

    /// How many have arrived so far.
    pub fn arrivals(&self) -> usize {
        *self.arrivals.borrow()
    }

    /// Lets one on: the first that waits, or else the next to come.
    pub fn admit(&self) {
        self.tickets.add_permits(1);
    }

    /// Lets all on, for good.
    pub fn open(&self) {
        self.tickets.close();
    }
}

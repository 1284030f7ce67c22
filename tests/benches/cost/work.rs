//! What every operator has in common: its hooks' body, by which the driver follows it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{Stream, stream};
use tokio::sync::Notify;

pub const WORKERS: u16 = 16;
pub const FINALIZER: &str = "bench.example.com/cleanup";
pub const MANAGER: &str = "bench-controller";

#[derive(Default)]
pub struct Work {
    pub takes: Duration,
    pub calls: AtomicU64,
    pub first_call: Notify,
    pub resync: Notify,
}

impl Work {
    pub async fn call(&self) {
        if self.calls.fetch_add(1, Ordering::Relaxed) == 0 {
            self.first_call.notify_one();
        }
        if !self.takes.is_zero() {
            tokio::time::sleep(self.takes).await;
        }
    }

    /// The driver's requests for a pass on every object.
    pub fn resyncs(self: Arc<Self>) -> impl Stream<Item = ()> + Send {
        stream::unfold(self, |work| async {
            work.resync.notified().await;
            Some(((), work))
        })
    }
}

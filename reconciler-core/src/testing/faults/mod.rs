//! Faults on demand, as one layer around any client.

mod layer;
mod log;
mod request;
mod rule;
mod select;
#[cfg(test)]
mod tests;
mod watch;

use std::{
    fmt,
    sync::{Arc, Weak},
};

use kube::Client;
pub use log::Exchange;
use parking_lot::Mutex;
pub use request::{ApiRequest, Verb};
use rule::Entry;
pub use rule::{Rule, RuleBuilder};
pub use select::Requests;
use watch::Tap;
pub use watch::Watches;

/// Makes chosen requests of a client go wrong, and keeps a log of them all.
///
/// It works the same on the embedded cluster and on a real one. Clones share their rules and their log. Time is tokio's.
///
/// ```
/// # use std::time::Duration;
/// # use k8s_openapi::api::apps::v1::Deployment;
/// use reconciler_core::testing::{Faults, Requests};
///
/// # fn example(client: kube::Client) {
/// let faults = Faults::new();
/// let client = faults.wrap(client); // hand this one to the controller
///
/// let status_writes = Requests::of::<Deployment>().writes().subresource("status");
/// let refused = faults.on(status_writes.clone()).times(2).fail(500);
/// let lag = faults.watches(Requests::of::<Deployment>()).delay(Duration::from_secs(1));
///
/// // .. run the controller ..
///
/// lag.remove();
/// assert_eq!(refused.hits(), 2);
/// let codes: Vec<_> = faults.log(&status_writes).iter().map(|write| write.code()).collect();
/// assert_eq!(codes, [Some(500), Some(500), Some(200)]);
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Copied on write, so that no closure of the user's runs under the lock.
    rules: Arc<Vec<Arc<Entry>>>,
    log: Vec<Exchange>,
    taps: Vec<Weak<Tap>>,
}

impl Faults {
    /// No rules, and an empty log.
    pub fn new() -> Self {
        Self::default()
    }

    /// A client that sends through these rules, and then through `client`.
    ///
    /// The rules sit outside `client`'s own middleware, so kube does not retry an injected 429, 503 or 504: the caller sees it.
    ///
    /// # Panics
    /// Outside a tokio runtime, like [`Client::new`].
    pub fn wrap(&self, client: Client) -> Client {
        let (namespace, valid_until) = (client.default_namespace().to_owned(), *client.valid_until());
        let faults = self.clone();
        let service = tower::service_fn(move |request| layer::send(faults.clone(), client.clone(), request));
        Client::new(service, namespace).with_valid_until(valid_until)
    }

    /// Begins a rule for those of `requests` that are sent from now on.
    pub fn on(&self, requests: Requests) -> RuleBuilder {
        RuleBuilder::new(self.clone(), requests)
    }

    /// The watches among `requests`, to disturb their events. To keep a watch from opening, use [`on`](Self::on).
    pub fn watches(&self, requests: Requests) -> Watches {
        Watches { faults: self.clone(), requests }
    }

    /// Those of `requests` that were sent so far, oldest first.
    pub fn log(&self, requests: &Requests) -> Vec<Exchange> {
        let mut log = self.0.lock().log.clone();
        log.retain(|exchange| requests.contains(exchange));
        log
    }

    /// Empties the log, which otherwise keeps every request with its body.
    pub fn clear_log(&self) {
        self.0.lock().log.clear();
    }

    fn record(&self, request: ApiRequest) -> Exchange {
        let exchange = Exchange::begin(request);
        self.0.lock().log.push(exchange.clone());
        exchange
    }

    fn rules(&self) -> Arc<Vec<Arc<Entry>>> {
        self.0.lock().rules.clone()
    }

    fn change_rules(&self, change: impl FnOnce(&mut Vec<Arc<Entry>>)) {
        change(Arc::make_mut(&mut self.0.lock().rules));
        for tap in self.taps() {
            tap.waker.wake();
        }
    }

    fn add_tap(&self, tap: &Arc<Tap>) {
        let taps = &mut self.0.lock().taps;
        taps.retain(|tap| tap.strong_count() > 0);
        taps.push(Arc::downgrade(tap));
    }

    fn taps(&self) -> Vec<Arc<Tap>> {
        self.0.lock().taps.iter().filter_map(Weak::upgrade).collect()
    }
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Faults").finish_non_exhaustive()
    }
}

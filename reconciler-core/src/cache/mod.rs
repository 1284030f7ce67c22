//! One watch and its objects, shared by every controller that asks for the same scope.

mod scope;
mod shared;
mod store;
mod through;
mod watch;

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch::Sender;

pub(crate) use self::{
    scope::Scope,
    shared::Watches,
    store::{Change, Lookup, Store},
    through::WriteThrough,
};
use crate::api::Version;

pub(crate) struct Cache {
    pub(crate) scope: Scope,
    store: Mutex<Store>,
    /// The caches of the same kind with other scopes. They are told of our writes too.
    peers: Mutex<Vec<Weak<Cache>>>,
    subscribers: Mutex<Vec<Subscriber>>,
    progress: Sender<Progress>,
    /// Counts the requests for a fresh list.
    relists: Sender<u64>,
}

type Subscriber = Box<dyn Fn(Notice) + Send>;

#[derive(Clone, Debug)]
pub(crate) enum Notice {
    Changed(Change),
    /// All up to this version has been told. `None` as a list begins, which may go back in time.
    Reached(Option<Version>),
    /// Reads work again after they have failed.
    Recovered,
}

#[derive(Clone, Debug, Default)]
struct Progress {
    health: Health,
    /// `relists` when the last complete list began.
    listed: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Health {
    #[default]
    Starting,
    /// Stays so while the server is merely away.
    Synced,
    /// The first list has not succeeded yet.
    Unreachable(String),
    /// The kind is forbidden or not installed, or the server rejects the selectors.
    Refused(String),
}

impl Cache {
    pub(crate) fn new(scope: Scope) -> Arc<Self> {
        Arc::new(Self {
            scope,
            store: Mutex::default(),
            peers: Mutex::default(),
            subscribers: Mutex::default(),
            progress: Sender::default(),
            relists: Sender::default(),
        })
    }

    pub(crate) fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }

    /// `subscriber` is called after the store has changed, and must not block.
    pub(crate) fn subscribe(&self, subscriber: impl Fn(Notice) + Send + 'static) {
        self.subscribers.lock().push(Box::new(subscriber));
    }

    pub(crate) fn health(&self) -> Health {
        self.progress.borrow().health.clone()
    }

    pub(crate) async fn health_when(&self, wanted: impl Fn(&Health) -> bool) -> Health {
        self.progress_when(|progress| wanted(&progress.health)).await.health
    }

    /// Resolves once the cache is as new as the server was at the call, or its reads fail.
    ///
    /// It takes a list: on an idle kind, a watch learns the server's version only once a minute.
    pub(crate) async fn catch_up(&self) {
        let request = self.request_relist();
        self.progress_when(|progress| {
            progress.listed >= request || matches!(progress.health, Health::Refused(_))
        })
        .await;
    }

    fn request_relist(&self) -> u64 {
        let mut request = 0;
        self.relists.send_modify(|requests| {
            *requests += 1;
            request = *requests;
        });
        request
    }

    async fn progress_when(&self, wanted: impl FnMut(&Progress) -> bool) -> Progress {
        // Cannot fail: `self` holds the sender.
        self.progress.subscribe().wait_for(wanted).await.map(|progress| progress.clone()).unwrap_or_default()
    }

    fn publish(&self, notice: &Notice) {
        for subscriber in self.subscribers.lock().iter() {
            subscriber(notice.clone());
        }
    }

    fn set_health(&self, health: Health) {
        let previous = self.health();
        if previous != health {
            let recovered = health == Health::Synced && previous != Health::Starting;
            self.progress.send_modify(|progress| progress.health = health);
            if recovered {
                self.publish(&Notice::Recovered);
            }
        }
    }
}

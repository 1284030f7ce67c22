//! A small cloud with the bad habits of large ones: reads are out of date, deletes are slow and can fail
//! after they were accepted, and the same create sent twice makes two networks.

use std::{
    net::Ipv4Addr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// A way to reach the cloud.
pub trait Sdk: Send + Sync + 'static {
    /// Returns the networks that the request has found or made.
    fn send(&self, request: Request) -> impl Future<Output = Result<Vec<Network>, CloudError>> + Send;
}

/// What the cloud can be asked.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Request {
    /// Reads one network.
    Describe {
        /// Its id.
        id: String,
    },
    /// Reads the networks with a tag.
    Search {
        /// The tag.
        tag: String,
    },
    /// Makes a network.
    Create {
        /// Its addresses.
        cidr: String,
        /// Its DNS domain.
        domain: Option<String>,
        /// Any text to find it by.
        tag: String,
    },
    /// Changes a network.
    Modify {
        /// Its id.
        id: String,
        /// Its new DNS domain.
        domain: Option<String>,
    },
    /// Begins a network's deletion.
    Delete {
        /// Its id.
        id: String,
    },
}

impl Request {
    /// Whether it changes nothing.
    pub fn is_read(&self) -> bool {
        matches!(self, Self::Describe { .. } | Self::Search { .. })
    }
}

/// A network, as the cloud describes it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Network {
    /// Chosen by the cloud.
    pub id: String,
    /// Where it is in its life.
    pub state: State,
    /// Its addresses.
    pub cidr: String,
    /// Its DNS domain.
    pub domain: Option<String>,
    /// As given when it was made.
    pub tag: String,
}

/// Where a network is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum State {
    /// It can be used.
    Available,
    /// A delete was accepted.
    Deleting,
    /// It was in use, so the last delete came to nothing.
    DeleteFailed,
}

/// Why a request failed.
#[derive(Debug, thiserror::Error, Deserialize, Serialize)]
pub enum CloudError {
    /// It was refused.
    #[error("{0}")]
    Invalid(String),
    /// No network has this id.
    #[error("there is no network {0}")]
    NotFound(String),
    /// It may or may not have been carried out.
    #[error("no answer from the cloud: {0}")]
    NoAnswer(String),
}

/// The cloud itself, in memory. Clones are the same cloud.
#[derive(Clone, Debug)]
pub struct Cloud {
    lag: Duration,
    deletion_takes: Duration,
    records: Arc<Mutex<Vec<Record>>>,
}

#[derive(Debug)]
struct Record {
    id: String,
    /// What the network is from each instant on, in order. The end of a deletion lies in the future.
    history: Vec<(Instant, Option<Network>)>,
    in_use: bool,
}

impl Record {
    fn as_of(&self, ago: Duration) -> Option<&Network> {
        let now = Instant::now();
        self.history.iter().rfind(|(since, _)| *since + ago <= now)?.1.as_ref()
    }
}

impl Cloud {
    /// A cloud whose reads show what was true `lag` ago.
    pub fn new(lag: Duration, deletion_takes: Duration) -> Self {
        Self { lag, deletion_takes, records: Arc::default() }
    }

    /// The networks that truly exist now.
    pub fn networks(&self) -> Vec<Network> {
        self.records().iter().filter_map(|record| record.as_of(Duration::ZERO)).cloned().collect()
    }

    /// How many networks were ever made.
    pub fn made(&self) -> usize {
        self.records().len()
    }

    /// While a network is in use, a delete is accepted and fails later.
    pub fn set_in_use(&self, id: &str, in_use: bool) {
        self.records().iter_mut().filter(|record| record.id == id).for_each(|record| record.in_use = in_use);
    }

    fn serve(&self, request: Request) -> Result<Vec<Network>, CloudError> {
        let now = Instant::now();
        match request {
            Request::Describe { id } => Ok(self.read(|network| network.id == id)),
            Request::Search { tag } => Ok(self.read(|network| network.tag == tag)),
            Request::Create { cidr, .. } if !is_cidr(&cidr) => {
                Err(CloudError::Invalid(format!("{cidr:?} is no range of addresses")))
            }
            Request::Create { cidr, domain, tag } => {
                let mut records = self.records();
                let id = format!("vpc-{}", records.len() + 1);
                let network = Network { id: id.clone(), state: State::Available, cidr, domain, tag };
                records.push(Record { id, history: vec![(now, Some(network.clone()))], in_use: false });
                Ok(vec![network])
            }
            Request::Modify { id, domain } => self.change(id, |record, network| {
                record.history.push((now, Some(Network { domain, ..network })));
            }),
            Request::Delete { id } => self.change(id, |record, network| {
                let end = record.in_use.then(|| Network { state: State::DeleteFailed, ..network.clone() });
                let deleting = Network { state: State::Deleting, ..network };
                record.history.extend([(now, Some(deleting)), (now + self.deletion_takes, end)]);
            }),
        }
    }

    fn read(&self, matches: impl Fn(&Network) -> bool) -> Vec<Network> {
        self.records()
            .iter()
            .filter_map(|record| record.as_of(self.lag))
            .filter(|it| matches(it))
            .cloned()
            .collect()
    }

    /// A network that is being deleted ignores changes.
    fn change(
        &self,
        id: String,
        change: impl FnOnce(&mut Record, Network),
    ) -> Result<Vec<Network>, CloudError> {
        let mut records = self.records();
        let record = records.iter_mut().find(|record| record.id == id);
        let found = record.and_then(|record| Some((record.as_of(Duration::ZERO)?.clone(), record)));
        let (network, record) = found.ok_or(CloudError::NotFound(id))?;
        if network.state != State::Deleting {
            change(record, network);
        }
        Ok(Vec::new())
    }

    fn records(&self) -> MutexGuard<'_, Vec<Record>> {
        self.records.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sdk for Cloud {
    async fn send(&self, request: Request) -> Result<Vec<Network>, CloudError> {
        self.serve(request)
    }
}

fn is_cidr(text: &str) -> bool {
    text.split_once('/').is_some_and(|(address, bits)| {
        address.parse::<Ipv4Addr>().is_ok() && bits.parse::<u8>().is_ok_and(|bits| bits <= 32)
    })
}

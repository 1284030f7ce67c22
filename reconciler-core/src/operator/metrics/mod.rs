//! Prometheus metrics under controller-runtime's names, and the endpoints that serve them and the probes.

mod meter;
mod requests;
mod server;

use std::{collections::BTreeMap, convert::Infallible, net::SocketAddr, sync::Arc};

use kube::Client;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use self::{meter::Families, requests::Requests, server::Server};
use super::election::Rules;
use crate::{
    controller::{Leadership, Meter, Plan},
    error::Error,
    source::{Health, Watches},
};

/// Where an operator serves `/metrics`, `/healthz` and `/readyz`. See [`Operator::metrics`].
///
/// The endpoints speak plain HTTP and ask for no credentials. No label names an object.
///
/// [`Operator::metrics`]: crate::Operator::metrics
#[derive(Debug)]
#[must_use]
pub struct Metrics {
    pub(super) address: SocketAddr,
    registry: Registry,
}

impl Metrics {
    /// Serves on `address`. In a Pod that is usually `([0, 0, 0, 0], 8080)`.
    pub fn new(address: impl Into<SocketAddr>) -> Self {
        Self { address: address.into(), registry: Registry::default() }
    }

    /// Also serves the metrics of `registry`. Its prefix and labels apply to them alone.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = registry;
        self
    }
}

/// Everything that one run measures.
pub(super) struct Instruments {
    address: SocketAddr,
    /// The library's, then the user's.
    registries: [Registry; 2],
    controllers: Families,
    requests: Requests,
    leading: Family<[(&'static str, String); 1], Gauge>,
    synced: Family<[(&'static str, String); 2], Gauge>,
    watches: Watches,
    leadership: Leadership,
    /// Those of the buckets; none without an election.
    lease_names: Vec<String>,
}

impl Instruments {
    pub(super) fn new(
        metrics: Metrics,
        watches: Watches,
        leadership: Leadership,
        election: Option<&Rules>,
    ) -> Self {
        let mut registry = Registry::default();
        let controllers = Families::register(&mut registry);
        let requests = Requests::register(&mut registry);
        let leading = Family::default();
        registry.register(
            "leader_election_master_status",
            "1 while this replica runs the passes that the Lease stands for",
            leading.clone(),
        );
        let synced = Family::default();
        registry.register(
            "genreconciler_watch_synced",
            "1 while the kind can be read in the namespace",
            synced.clone(),
        );
        Self {
            synced,
            watches,
            address: metrics.address,
            registries: [registry, metrics.registry],
            controllers,
            requests,
            leading,
            leadership,
            lease_names: election.into_iter().flat_map(Rules::lease_names).collect(),
        }
    }

    /// Counts the requests that are sent through `client` from now on.
    pub(super) fn count(&self, client: &mut Client) {
        *client = self.requests.count(client.clone());
    }

    pub(super) fn meter(&self, controller: &Plan) -> Arc<dyn Meter> {
        // By default that leaves the kind in lower case, as controller-runtime has it.
        let agent = &controller.settings.agent;
        let name = agent.strip_suffix("-controller").unwrap_or(agent);
        Arc::new(self.controllers.meter(name, controller.settings.workers))
    }

    /// Binds the address, and returns the future that serves it.
    pub(super) fn serve(self) -> Result<impl Future<Output = Infallible>, Error> {
        let address = self.address;
        let server = Server::bind(address, Arc::new(self));
        Ok(server.map_err(|source| Error::Metrics { address, source })?.run())
    }

    /// The kinds that keep the operator from being ready.
    fn unsynced(&self) -> Vec<String> {
        let caches = self.watches.caches();
        caches.iter().filter(|cache| cache.health() != Health::Synced).map(|cache| cache.subject()).collect()
    }

    fn encode(&self) -> Result<String, std::fmt::Error> {
        for (bucket, lease) in self.leadership.subscribe().borrow().iter().zip(&self.lease_names) {
            self.leading.get_or_create(&[("name", lease.clone())]).set(bucket.term().is_some().into());
        }
        let mut text = String::new();
        // Two declarations of one kind share a series.
        let mut synced = BTreeMap::new();
        for cache in self.watches.caches() {
            let namespace = cache.reach.namespace().unwrap_or_default();
            let labels =
                [("kind", cache.scope.kind.to_string()), ("watched_namespace", namespace.to_owned())];
            *synced.entry(labels).or_insert(true) &= cache.health() == Health::Synced;
        }
        self.synced.clear();
        for (labels, is_synced) in synced {
            self.synced.get_or_create(&labels).set(is_synced.into());
        }
        for registry in &self.registries {
            prometheus_client::encoding::prometheus_text::encode(&mut text, registry)?;
        }
        Ok(text)
    }
}

//! Prometheus metrics under controller-runtime's names, and the endpoints that serve them and the probes.

mod meter;
mod requests;
mod server;

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use kube::Client;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use self::{meter::Families, requests::Requests, server::Server};
use super::election::Rules;
use crate::{
    Error,
    cache::Watches,
    controller::{Leadership, Meter, Plan},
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
    leadership: Leadership,
    /// Those of the buckets; none without an election.
    lease_names: Vec<String>,
}

impl Instruments {
    pub(super) fn new(metrics: Metrics, leadership: Leadership, election: Option<&Rules>) -> Self {
        let mut registry = Registry::default();
        let controllers = Families::register(&mut registry);
        let requests = Requests::register(&mut registry);
        let leading = Family::default();
        registry.register(
            "leader_election_master_status",
            "1 while this replica runs the passes that the Lease stands for",
            leading.clone(),
        );
        Self {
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
    pub(super) fn serve(self, watches: Watches) -> Result<impl Future<Output = Infallible>, Error> {
        let address = self.address;
        let server = Server::bind(address, Arc::new(self), watches);
        Ok(server.map_err(|source| Error::Metrics { address, source })?.run())
    }

    fn encode(&self) -> Result<String, std::fmt::Error> {
        for (bucket, lease) in self.leadership.subscribe().borrow().iter().zip(&self.lease_names) {
            self.leading.get_or_create(&[("name", lease.clone())]).set(bucket.term().is_some().into());
        }
        let mut text = String::new();
        for registry in &self.registries {
            prometheus_client::encoding::prometheus_text::encode(&mut text, registry)?;
        }
        Ok(text)
    }
}

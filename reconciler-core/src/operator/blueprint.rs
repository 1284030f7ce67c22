//! An operator's settings once they are known to be valid: what its run, its checks and its manifests go by.

use std::{net::SocketAddr, time::Duration};

use kube::ResourceExt;

use super::{Operator, crds::Crds, election::Rules, permissions::Permissions};
use crate::{
    Error,
    controller::{Needs, Plan},
};

pub(super) struct Blueprint {
    pub(super) name: String,
    pub(super) controllers: Vec<Needs>,
    pub(super) election: Option<Rules>,
    pub(super) crds: Crds,
    pub(super) probes: Option<SocketAddr>,
    pub(super) shutdown_grace: Duration,
}

impl Blueprint {
    /// `namespace` is where the operator runs.
    pub(super) fn of(operator: &Operator, namespace: &str) -> Result<Self, Error> {
        if operator.controllers.is_empty() {
            return Err(operator.invalid("there is no controller to run".into()));
        }
        operator.controllers.iter().try_for_each(Plan::check)?;
        let election = operator.election.as_ref().map(|election| election.rules(&operator.name, namespace));
        #[cfg(feature = "metrics")]
        let probes = operator.metrics.as_ref().map(|metrics| metrics.address);
        #[cfg(not(feature = "metrics"))]
        let probes = None;
        Ok(Self {
            name: operator.name.clone(),
            controllers: operator.controllers.iter().map(Plan::needs).collect(),
            election: election.transpose().map_err(|problem| operator.invalid(problem))?,
            crds: operator.crds.clone(),
            probes,
            shutdown_grace: operator.shutdown_grace,
        })
    }

    pub(super) fn permissions(&self) -> Permissions {
        let mut permissions = Permissions::default();
        for needs in &self.controllers {
            permissions.add_controller(needs);
        }
        if let Some(rules) = &self.election {
            permissions.add_election(rules);
        }
        if self.crds.install {
            let derived = self.controllers.iter().filter(|needs| needs.crd.is_some());
            let derived = derived.map(|needs| needs.primary.kind.to_string());
            for name in derived.chain(self.crds.supplied.iter().map(ResourceExt::name_any)) {
                permissions.add_crd_installation(&name);
            }
        }
        permissions
    }
}

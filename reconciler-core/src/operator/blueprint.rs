//! An operator's settings once they are known to be valid: what its run, its checks and its manifests go by.

use std::{net::SocketAddr, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;

use super::{election::Rules, permissions::Permissions};
use crate::controller::Needs;

/// What the user has said about CRDs.
#[derive(Clone, Default)]
pub(super) struct Crds {
    pub(super) supplied: Vec<CustomResourceDefinition>,
    pub(super) install: bool,
    pub(super) wait: Option<Duration>,
}

pub(super) struct Blueprint {
    pub(super) name: String,
    pub(super) controllers: Vec<Needs>,
    pub(super) election: Option<Rules>,
    pub(super) crds: Crds,
    pub(super) metrics: Option<SocketAddr>,
    /// Where they are not served with the metrics.
    pub(super) probes: Option<SocketAddr>,
    pub(super) shutdown_grace: Duration,
}

impl Blueprint {
    pub(super) fn permissions(&self) -> Permissions {
        let mut permissions = Permissions::default();
        for needs in &self.controllers {
            permissions.add_controller(needs);
        }
        if let Some(rules) = &self.election {
            permissions.add_election(rules);
        }
        if self.crds.install {
            let derived = self.controllers.iter().filter(|needs| needs.crd.generate.is_some());
            let derived = derived.map(|needs| needs.primary.kind.to_string());
            for name in derived.chain(self.crds.supplied.iter().map(ResourceExt::name_any)) {
                permissions.add_crd_installation(&name);
            }
        }
        permissions
    }
}

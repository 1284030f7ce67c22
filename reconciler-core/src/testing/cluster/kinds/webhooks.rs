//! The webhooks of the operators that a cluster runs in process.

use std::{collections::BTreeMap, sync::Arc};

use http::StatusCode;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    admission::Hook,
    operator::Hosted,
    testing::cluster::protocol::refusal::{Refusal, Result},
    versions::VersionSet,
};

/// Clones share all of it, as it is no part of etcd.
#[derive(Clone, Default)]
pub(crate) struct Webhooks(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    by_operator: BTreeMap<String, Hosted>,
    are_down: bool,
}

impl Webhooks {
    pub(crate) fn register(&self, operator: Hosted) {
        self.0.lock().by_operator.insert(operator.name.clone(), operator);
    }

    pub(crate) fn set_up(&self, are_up: bool) {
        self.0.lock().are_down = !are_up;
    }

    pub(crate) fn are_down(&self) -> bool {
        self.0.lock().are_down
    }

    pub(crate) fn hooks(&self, resource: &str) -> Vec<Hook> {
        let state = self.0.lock();
        let hooks = state.by_operator.values().flat_map(|operator| &operator.hooks);
        hooks.filter(|hook| hook.kind.to_string() == resource).cloned().collect()
    }

    pub(crate) fn versions(&self, resource: &str) -> Option<Arc<VersionSet>> {
        let state = self.0.lock();
        state
            .by_operator
            .values()
            .flat_map(|it| &it.versions)
            .find(|set| set.kind().to_string() == resource)
            .cloned()
    }
}

/// How a CRD with a conversion webhook is converted.
#[derive(Clone)]
pub(crate) struct Conversion {
    pub(crate) webhooks: Webhooks,
    pub(crate) resource: String,
    /// The `apiVersion` that is stored.
    pub(crate) storage: String,
}

impl Conversion {
    pub(crate) fn versions(&self) -> Result<Arc<VersionSet>> {
        let unknown = || {
            Refusal::unimplemented(format_args!(
                "the conversion webhook of {}: no operator of `Cluster::register_operator` has its `Versions` (a \
                 rollback takes a release that drops the new version first)",
                self.resource
            ))
        };
        self.webhooks.versions(&self.resource).ok_or_else(unknown)
    }

    pub(crate) fn convert(&self, object: &Value, api_version: &str) -> Result<Value> {
        if object["apiVersion"] == api_version {
            return Ok(object.clone());
        }
        let versions = self.versions()?;
        let converted = if self.webhooks.are_down() {
            Err(DOWN.into())
        } else {
            versions.convert(object.clone(), api_version)
        };
        converted.map_err(|why| {
            let from = object["apiVersion"].as_str().unwrap_or_default();
            Refusal::unclassified(format_args!(
                "conversion webhook for {from}, Kind={} failed: {why}",
                versions.kind().name()
            ))
        })
    }
}

pub(crate) const DOWN: &str = "connection refused";

pub(crate) fn unreachable(hook: &Hook) -> Refusal {
    let message = format_args!("Internal error occurred: failed calling webhook {:?}: {DOWN}", hook.name());
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", message)
}

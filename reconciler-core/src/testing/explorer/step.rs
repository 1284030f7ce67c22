//! What the user does in a scenario.

use std::sync::Arc;

use futures::future::LocalBoxFuture;
use kube::Client;
use serde_json::Value;

use super::{address::Address, timeline::brief};
use crate::{Failure, testing::Cluster};

type Act<W> = dyn Fn(Client, Arc<W>) -> LocalBoxFuture<'static, Result<(), Failure>> + Send + Sync;
type MakePatch = dyn Fn(&Value) -> Result<Value, String> + Send + Sync;

pub(super) enum Step<W> {
    /// Only an object that faults may strike has `fits`.
    Create {
        address: Arc<Address>,
        object: Result<Value, String>,
        fits: Option<fn(&Value) -> bool>,
    },
    Edit(Arc<Edit>),
    Delete(Arc<Address>),
    Custom(String, Box<Act<W>>),
}

pub(super) struct Edit {
    pub(super) address: Address,
    /// From the object to a merge patch of it.
    pub(super) patch: Box<MakePatch>,
}

impl Edit {
    /// Says what it did.
    pub(super) fn carry_out(&self, cluster: &Cluster) -> Result<String, String> {
        let Self { address, patch } = self;
        let patch = address.read_converted(cluster, patch).ok_or("it does not exist")??;
        address.patch(cluster, &patch)?;
        Ok(format!("edit {address} {}", brief(&patch.to_string())))
    }
}

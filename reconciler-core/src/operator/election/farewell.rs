//! The annotation in which a holder that releases a Lease tells the next what it must have seen.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::board::holder;
use crate::source::Handover;

const ANNOTATION: &str = "genreconciler/handover";

#[derive(Deserialize, Serialize)]
struct Farewell {
    /// Holders that do not know the annotation leave it in place, so it counts only for the release that wrote it.
    release: Value,
    watches: Handover,
}

/// `lease` must be as it is going to be stored.
pub(super) fn leave(lease: &mut Lease, handover: &Handover) {
    let farewell = Farewell { release: release_of(lease), watches: handover.clone() };
    lease.annotations_mut().insert(ANNOTATION.into(), json!(farewell).to_string());
}

pub(super) fn remove(lease: &mut Lease) {
    lease.metadata.annotations.iter_mut().for_each(|annotations| drop(annotations.remove(ANNOTATION)));
}

/// `None` unless the last holder of `lease` has released it with one.
pub(super) fn read(lease: &Lease) -> Option<Handover> {
    let farewell = lease.annotations().get(ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
    let is_current = |farewell: &Farewell| holder(lease).is_none() && farewell.release == release_of(lease);
    let version = lease.metadata.resource_version.as_deref()?.into();
    farewell.filter(is_current).map(|farewell| farewell.watches.told_at(&version))
}

fn release_of(lease: &Lease) -> Value {
    json!(lease.spec.as_ref().map(|spec| (spec.lease_transitions.unwrap_or(0), &spec.renew_time)))
}

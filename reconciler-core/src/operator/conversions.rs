//! Whether the cluster can convert what it has stored.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::blueprint::Blueprint;
use crate::{
    api::{Endpoint, Kind, code_of},
    env::Env,
    versions::{VersionSet, schema::first_unheld},
};

/// For a new Pod to become ready, and to show up behind its Service.
const WAIT_FOR_CONVERSION: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);

/// Waits a while for the API server to reach a converter. Until it does, each write of a status erases the
/// `managedFields` of an object that someone manages in another version.
pub(super) async fn await_conversion(env: &Env, set: &VersionSet) {
    let Some(other) = set.others.iter().find(|other| !other.is_dropped).filter(|_| set.needs_webhook())
    else {
        return;
    };
    let Some(any) = env.primary.objects().pop() else { return };
    let endpoint = Endpoint::plain(env.primary.endpoint.client.clone(), other.version.kind.clone(), "");
    let converts = async {
        while endpoint.get(&any.key).await.is_err_and(|error| code_of(&error) == Some(500)) {
            sleep(POLL).await;
        }
    };
    if timeout(WAIT_FOR_CONVERSION, converts).await.is_err() {
        tracing::error!(kind = %set.kind(), "the API server cannot reach the conversion webhook; starting passes regardless");
    }
}

/// One line for each version in which `crd` has stored objects that cannot be read as `kind`.
pub(super) fn unconverted(operator: &Blueprint, kind: &Kind, crd: &Value) -> Vec<String> {
    let (set, ours) = (operator.versions_of(kind), kind.resource.version.as_str());
    let schema = |name: &str| {
        let version = crd["spec"]["versions"].as_array().into_iter().flatten().find(|it| it["name"] == name);
        version.map_or(&Value::Null, |version| &version["schema"]["openAPIV3Schema"])
    };
    let conversion = &crd["spec"]["conversion"];
    let stored = crd["status"]["storedVersions"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let problem = |version: &str| {
        let is_declared = set.is_some_and(|set| set.other(version).is_some());
        let mend = if conversion["strategy"] == "Webhook" {
            let is_lacking = operator.is_called_at(&conversion["webhook"]["clientConfig"])
                && !(is_declared && operator.converter.is_some());
            is_lacking.then(|| "this operator is its webhook: give it `Operator::webhooks`, and that version in `Operator::versions`".to_owned())
        } else if is_declared {
            set.is_some_and(VersionSet::needs_webhook)
                .then(|| "the installed CRD names no webhook: apply this release's CRD".into())
        } else {
            first_unheld(schema(version), schema(ours))
                .map(|path| format!("{path} is lost: add that version to `Operator::versions`"))
        };
        Some(format!("{kind} is stored in version {version}, which has no conversion to {ours}; {}", mend?))
    };
    stored.filter(|version| *version != ours).filter_map(problem).collect()
}

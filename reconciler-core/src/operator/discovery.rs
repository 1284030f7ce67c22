//! Asks the API server what it serves. That takes no permission.

use std::time::Duration;

use kube::Client;

use crate::api::{code_of, within};

/// For each request of the start-up.
pub(super) const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Served {
    No,
    WithoutStatus,
    WithStatus,
}

pub(super) async fn served(client: &Client, api_version: &str, plural: &str) -> kube::Result<Served> {
    let resources = if api_version.contains('/') {
        within(DEADLINE, client.list_api_group_resources(api_version)).await
    } else {
        within(DEADLINE, client.list_core_api_resources(api_version)).await
    };
    let resources = match resources {
        Err(error) if code_of(&error) == Some(404) => return Ok(Served::No),
        resources => resources?.resources,
    };
    let has = |name: &str| resources.iter().any(|resource| resource.name == name);
    Ok(match (has(plural), has(&format!("{plural}/status"))) {
        (false, _) => Served::No,
        (true, false) => Served::WithoutStatus,
        (true, true) => Served::WithStatus,
    })
}

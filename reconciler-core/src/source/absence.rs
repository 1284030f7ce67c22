//! Whether a kind is not installed at all. A list cannot tell: it gets 403 without rights, and 404 in a wrong version.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::Client;

use crate::api::{DEADLINE, Kind, code_of, within};

/// Whether discovery lacks `kind` in every version. That takes no permission.
pub(crate) async fn is_absent(client: &Client, kind: &Kind) -> kube::Result<bool> {
    let resource = &kind.resource;
    let ask = async {
        if resource.group.is_empty() {
            let served = client.list_core_api_resources("v1").await?.resources;
            return Ok(served.iter().all(|it| it.name != resource.plural));
        }
        let request = http::Request::get(format!("/apis/{}", resource.group)).body(Vec::new());
        let group: APIGroup = match client.request(request.map_err(kube::Error::HttpError)?).await {
            Err(error) if code_of(&error) == Some(404) => return Ok(true),
            group => group?,
        };
        for version in group.versions {
            let served = client.list_api_group_resources(&version.group_version).await?.resources;
            if served.iter().any(|it| it.name == resource.plural) {
                return Ok(false);
            }
        }
        Ok(true)
    };
    within(DEADLINE, ask).await
}

//! The requests that install a CRD and wait for it.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, PostParams},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::sleep;
use tracing::{info, warn};

use super::merge::merge;
use crate::{
    Error,
    api::{code_of, within},
    operator::discovery::{DEADLINE, Served, served},
    outcome::describe,
};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Creates or updates `crd`. Replicas may do so at the same time, and a server that is away is waited for.
pub(super) async fn install(client: &Client, crd: &CustomResourceDefinition) -> Result<(), Error> {
    let mut pause = FIRST_PAUSE;
    while let Err(error) = create_or_update(client, crd).await {
        match code_of(&error) {
            Some(409) => {}
            None | Some(429 | 500..) => {
                warn!(crd = crd.name_any(), cause = describe(&error), "cannot install the CRD yet");
            }
            Some(_) => return Err(Error::InstallCrd { name: crd.name_any(), source: Box::new(error) }),
        }
        back_off(&mut pause).await;
    }
    Ok(())
}

pub(super) async fn wait_until_served(client: &Client, api_version: &str, plural: &str) {
    let mut pause = FIRST_PAUSE;
    loop {
        match served(client, api_version, plural).await {
            Ok(Served::No) if pause == FIRST_PAUSE => info!(api_version, plural, "waiting for the CRD"),
            Ok(Served::No) => {}
            Ok(Served::WithStatus | Served::WithoutStatus) => return,
            Err(error) => warn!(api_version, plural, cause = describe(&error), "cannot ask for the CRD"),
        }
        back_off(&mut pause).await;
    }
}

async fn create_or_update(client: &Client, crd: &CustomResourceDefinition) -> kube::Result<()> {
    let api =
        Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<CustomResourceDefinition>(&()));
    let (name, params) = (crd.name_any(), PostParams::default());
    let Some(installed) = within(DEADLINE, api.get_opt(&name)).await? else {
        within(DEADLINE, api.create(&params, &convert(crd)?)).await?;
        info!(crd = name, "created the CRD");
        return Ok(());
    };
    let merged = merge(&convert(&installed)?, &convert(crd)?);
    let stored = within(DEADLINE, api.replace(&name, &params, &convert(&merged)?)).await?;
    if stored.resource_version() != installed.resource_version() {
        info!(crd = name, "updated the CRD");
    }
    Ok(())
}

fn convert<T: DeserializeOwned>(value: &impl Serialize) -> kube::Result<T> {
    serde_json::to_value(value).and_then(serde_json::from_value).map_err(kube::Error::SerdeError)
}

async fn back_off(pause: &mut Duration) {
    sleep(*pause).await;
    *pause = LONGEST_PAUSE.min(*pause * 2);
}

//! The same patches and watch events with no operator around them: no list, no cache, no typed object, no
//! preconditions and no retries. Nearly all that it costs is kube's client, tokio and the kernel.

use std::{collections::HashMap, future::ready, sync::Arc};

use anyhow::Result;
use futures::{FutureExt, TryStreamExt};
use kube::Client;
use serde::{Deserialize, de::IgnoredAny};

use super::item::Item;
use crate::{
    wire::{Target, condition, serve, watch},
    work::Work,
};

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    generation: i64,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
}

pub async fn run(client: Client, work: Arc<Work>) -> Result<()> {
    let mut generations = HashMap::new();
    let objects = watch::<Item, Object>(&client).await?.try_filter(move |Object { metadata, .. }| {
        ready(generations.insert(metadata.name.clone(), metadata.generation) != Some(metadata.generation))
    });
    serve(objects, |object| answer(&client, &work, object)).boxed().await
}

async fn answer(client: &Client, work: &Work, Object { metadata, status }: Object) -> Result<()> {
    let Metadata { name, namespace, generation, deletion_timestamp } = metadata;
    let item = Target::new::<Item>(client, &namespace, &name);
    let ready = |status| {
        format!(
            r#""observedGeneration":{generation},"conditions":[{}]"#,
            condition("Ready", status, generation)
        )
    };

    work.call().await;
    if deletion_timestamp.is_some() {
        item.set_status(&ready("False")).await?;
        return item.release().await;
    }
    if status.is_none() {
        item.add_finalizer().await?;
    }
    if status.is_none_or(|status| status.observed_generation != generation) {
        item.set_status(&ready("True")).await?;
    }
    Ok(())
}

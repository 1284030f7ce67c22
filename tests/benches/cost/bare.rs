//! The same patches and watch events with no operator around them: no list, no cache, no typed object, no
//! preconditions and no retries. Nearly all that it costs is kube's client, tokio and the kernel.

use std::{collections::HashMap, future::ready, sync::Arc};

use anyhow::Result;
use futures::{AsyncBufReadExt, FutureExt, StreamExt, TryStreamExt, channel::mpsc, stream::BoxStream};
use kube::{Client, Resource};
use serde::{Deserialize, de::IgnoredAny};

use crate::item::{FINALIZER, Item, WORKERS, Work};

#[derive(Deserialize)]
struct Event {
    object: Object,
}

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
    // The server ends a watch that is not read, so the requests must not hold it up.
    let (sender, waiting) = mpsc::unbounded();
    let watching = async {
        let mut objects = new_generations(&client).await?;
        while let Some(object) = objects.try_next().await? {
            sender.unbounded_send(object)?;
        }
        anyhow::bail!("the watch has ended")
    };
    let answering = waiting
        .map(Ok)
        .try_for_each_concurrent(usize::from(WORKERS), |object| answer(&client, &work, object))
        .boxed();
    tokio::try_join!(watching, answering).map(|((), ())| ())
}

async fn new_generations(client: &Client) -> Result<BoxStream<'static, Result<Object>>> {
    let url = format!("{}?watch=true&timeoutSeconds=86400", Item::url_path(&(), None));
    let lines = client.request_stream(http::Request::get(url).body(Vec::new())?).await?.lines();
    let mut generations = HashMap::new();
    let objects = lines.map(|line| Ok(serde_json::from_str::<Event>(&line?)?.object));
    Ok(objects
        .try_filter(move |Object { metadata, .. }| {
            ready(generations.insert(metadata.name.clone(), metadata.generation) != Some(metadata.generation))
        })
        .boxed())
}

async fn answer(client: &Client, work: &Work, Object { metadata, status }: Object) -> Result<()> {
    let Metadata { name, namespace, generation, deletion_timestamp } = metadata;
    let patch = async |part: &str, body: String| {
        let url = format!("{}/{name}{part}", Item::url_path(&(), Some(&namespace)));
        let request = http::Request::patch(url).header("content-type", "application/merge-patch+json");
        client.request_text(request.body(body.into())?).await?;
        anyhow::Ok(())
    };
    let ready = |status: &str| {
        let condition = format!(
            r#"{{"type":"Ready","status":"{status}","reason":"Bare","message":"","observedGeneration":{generation},"lastTransitionTime":"2026-01-01T00:00:00Z"}}"#
        );
        format!(r#"{{"status":{{"observedGeneration":{generation},"conditions":[{condition}]}}}}"#)
    };

    work.call().await;
    if deletion_timestamp.is_some() {
        patch("/status", ready("False")).await?;
        return patch("", r#"{"metadata":{"finalizers":[]}}"#.into()).await;
    }
    if status.is_none() {
        patch("", format!(r#"{{"metadata":{{"finalizers":["{FINALIZER}"]}}}}"#)).await?;
    }
    if status.is_none_or(|status| status.observed_generation != generation) {
        patch("/status", ready("True")).await?;
    }
    Ok(())
}

//! Requests and watches as text, for the sides that have no operator.

use anyhow::{Result, bail};
use futures::{
    AsyncBufReadExt, Stream, StreamExt, TryStreamExt,
    channel::mpsc,
    stream::{self, BoxStream},
};
use http::Method;
use kube::{Client, Resource};
use serde::{Deserialize, de::DeserializeOwned};

use crate::work::{FINALIZER, MANAGER, WORKERS};

const MERGE: &str = "application/merge-patch+json";

#[derive(Deserialize)]
struct Event<T> {
    object: T,
}

/// What `T` takes from each state of the objects of kind `K`, beginning with the present one.
pub async fn watch<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
    client: &Client,
) -> Result<BoxStream<'static, Result<T>>> {
    let url = format!("{}?watch=true&resourceVersion=0&timeoutSeconds=86400", K::url_path(&(), None));
    let lines = client.request_stream(http::Request::get(&url).body(Vec::new())?).await?.lines();
    let objects = lines.map(|line| Ok(serde_json::from_str::<Event<T>>(&line?)?.object));
    Ok(objects.chain(stream::once(async move { bail!("the watch {url} has ended") })).boxed())
}

/// Answers each of `jobs`, as many at once as an operator would.
pub async fn serve<Job, Answer: Future<Output = Result<()>>>(
    mut jobs: impl Stream<Item = Result<Job>> + Unpin,
    answer: impl FnMut(Job) -> Answer,
) -> Result<()> {
    // The server ends a watch that is not read, so the requests must not hold it up.
    let (sender, waiting) = mpsc::unbounded();
    let watching = async {
        while let Some(job) = jobs.try_next().await? {
            sender.unbounded_send(Ok(job)).map_err(mpsc::TrySendError::into_send_error)?;
        }
        bail!("there are no more jobs")
    };
    let answering = waiting.try_for_each_concurrent(usize::from(WORKERS), answer);
    tokio::try_join!(watching, answering).map(|((), ())| ())
}

/// The writes to one object.
pub struct Target<'a> {
    client: &'a Client,
    collection: String,
    name: &'a str,
}

impl<'a> Target<'a> {
    pub fn new<K: Resource<DynamicType = ()>>(client: &'a Client, namespace: &str, name: &'a str) -> Self {
        Self { client, collection: K::url_path(&(), Some(namespace)), name }
    }

    pub async fn add_finalizer(&self) -> Result<()> {
        self.patch("?", MERGE, format!(r#"{{"metadata":{{"finalizers":["{FINALIZER}"]}}}}"#)).await
    }

    pub async fn release(&self) -> Result<()> {
        self.patch("?", MERGE, r#"{"metadata":{"finalizers":[]}}"#.into()).await
    }

    /// `members` are those of the status.
    pub async fn set_status(&self, members: &str) -> Result<()> {
        self.patch("/status?", MERGE, format!(r#"{{"status":{{{members}}}}}"#)).await
    }

    pub async fn apply(&self, manifest: String) -> Result<()> {
        self.patch("?force=true&", "application/apply-patch+yaml", manifest).await
    }

    pub async fn create(&self, manifest: String) -> Result<()> {
        self.send(Method::POST, &format!("{}?", self.collection), "application/json", manifest).await
    }

    async fn patch(&self, suffix: &str, media_type: &str, body: String) -> Result<()> {
        self.send(Method::PATCH, &format!("{}/{}{suffix}", self.collection, self.name), media_type, body)
            .await
    }

    async fn send(&self, method: Method, url: &str, media_type: &str, body: String) -> Result<()> {
        let request = http::Request::builder().method(method).uri(format!("{url}fieldManager={MANAGER}"));
        self.client.request_text(request.header("content-type", media_type).body(body.into())?).await?;
        Ok(())
    }
}

pub fn condition(type_: &str, status: &str, generation: i64) -> String {
    format!(
        r#"{{"type":"{type_}","status":"{status}","reason":"Bare","message":"","observedGeneration":{generation},"lastTransitionTime":"2026-01-01T00:00:00Z"}}"#
    )
}

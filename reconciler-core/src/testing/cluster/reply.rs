//! Turns an answer into an HTTP response.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures::StreamExt;
use http::{HeaderValue, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{catalog::Kind, object::Object, server::Server, store::Stored, watch::Feed};

pub(super) enum Reply {
    Json { code: StatusCode, body: Bytes, warnings: Vec<String>, retry_after: Option<u64> },
    Watch(Feed),
}

impl Reply {
    pub(super) fn json(code: StatusCode, body: impl Into<Bytes>) -> Self {
        Self::Json { code, body: body.into(), warnings: Vec::new(), retry_after: None }
    }

    pub(super) fn value(code: StatusCode, body: &Value) -> Self {
        Self::json(code, body.to_string())
    }

    pub(super) fn asks_to_retry(&self) -> bool {
        matches!(self, Self::Json { retry_after: Some(_), .. })
    }

    pub(super) fn warning(mut self, more: Vec<String>) -> Self {
        if let Self::Json { warnings, .. } = &mut self {
            warnings.extend(more);
        }
        self
    }

    pub(super) fn into_response(
        self,
        server: Arc<Mutex<Server>>,
    ) -> Response<UnsyncBoxBody<Bytes, Infallible>> {
        let mut response = match self {
            Self::Json { code, body, warnings, retry_after } => {
                let mut response = Response::new(Full::new(body).boxed_unsync());
                *response.status_mut() = code;
                // Quoting escapes the control characters, which are all that a header cannot hold.
                let lines = warnings.iter().flat_map(|text| HeaderValue::try_from(format!("299 - {text:?}")));
                response.headers_mut().extend(lines.map(|line| (header::WARNING, line)));
                response
                    .headers_mut()
                    .extend(retry_after.map(|seconds| (header::RETRY_AFTER, seconds.into())));
                response
            }
            Self::Watch(feed) => {
                let frames = feed.into_lines(server).map(|line| Ok(Frame::data(line)));
                Response::new(StreamBody::new(frames).boxed_unsync())
            }
        };
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}

/// The form in which a client asked to see objects.
#[derive(Clone)]
pub(super) struct View {
    pub(super) kind: Arc<Kind>,
    pub(super) metadata_only: bool,
}

impl View {
    /// The `apiVersion` and `kind` of one object.
    pub(super) fn type_names(&self) -> (&str, &str) {
        if self.metadata_only {
            ("meta.k8s.io/v1", "PartialObjectMetadata")
        } else {
            (&self.kind.api_version, &self.kind.name)
        }
    }

    pub(super) fn show(&self, stored: &Stored) -> Bytes {
        let (api_version, kind) = self.type_names();
        if self.metadata_only {
            stored
                .encode(&json!({ "apiVersion": api_version, "kind": kind, "metadata": stored.value.meta() }))
        } else if stored.value.text("apiVersion") == api_version {
            stored.json()
        } else {
            stored.encode(&stored.value_as(&self.kind))
        }
    }

    pub(super) fn show_list(&self, metadata: &Value, items: &[Arc<Stored>]) -> Vec<u8> {
        let (api_version, kind) = self.type_names();
        let (api_version, kind) = (Value::from(api_version), Value::from(format!("{kind}List")));
        let mut list =
            format!(r#"{{"apiVersion":{api_version},"kind":{kind},"metadata":{metadata},"items":["#)
                .into_bytes();
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                list.push(b',');
            }
            list.extend_from_slice(&self.show(item));
        }
        list.extend_from_slice(b"]}");
        list
    }
}

//! The record of one request.

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, OnceLock},
};

use tokio::time::Instant;

use super::ApiRequest;

/// An entry of [`Faults::log`](super::Faults::log): a request, to which it dereferences, and what became of it.
///
/// It displays as `patch buckets/status default/photos -> 200`.
#[derive(Clone, Debug)]
pub struct Exchange(Arc<Record>);

#[derive(Debug)]
struct Record {
    request: ApiRequest,
    sent_at: Instant,
    code: OnceLock<u16>,
}

impl Exchange {
    pub(super) fn begin(request: ApiRequest) -> Self {
        Self(Arc::new(Record { request, sent_at: Instant::now(), code: OnceLock::new() }))
    }

    pub(super) fn answered(&self, code: http::StatusCode) {
        self.0.code.get_or_init(|| code.as_u16());
    }

    /// When the client sent it, on tokio's clock.
    pub fn sent_at(&self) -> Instant {
        self.0.sent_at
    }

    /// The code that the server or a rule answered with, even if that reply was then lost; `None` while there is none.
    pub fn code(&self) -> Option<u16> {
        self.0.code.get().copied()
    }
}

impl Deref for Exchange {
    type Target = ApiRequest;

    fn deref(&self) -> &ApiRequest {
        &self.0.request
    }
}

impl fmt::Display for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code() {
            Some(code) => write!(f, "{} -> {code}", self.0.request),
            None => write!(f, "{} -> no answer", self.0.request),
        }
    }
}

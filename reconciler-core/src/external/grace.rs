//! How much longer "not found" proves nothing, by the local monotonic clock.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::status::Mark;

#[derive(Debug)]
pub(super) struct Grace {
    pub(super) period: Duration,
    /// By token. Only objects with a mark are here.
    waits: Mutex<BTreeMap<String, Wait>>,
}

#[derive(Debug)]
struct Wait {
    mark: Mark,
    since: Instant,
    /// Why the create has no clear outcome, if this process knows.
    cause: Option<String>,
}

impl Grace {
    pub(super) fn new(period: Duration) -> Self {
        Self { period, waits: Mutex::default() }
    }

    /// What is left of the grace for `mark`, which begins now if the mark is new to this process.
    pub(super) fn left(&self, token: &str, mark: Option<Mark>) -> Option<Duration> {
        let mut waits = self.waits.lock();
        let Some(mark) = mark else {
            waits.remove(token);
            return None;
        };
        let waited = match waits.get(token) {
            Some(wait) if wait.mark == mark => wait.since.elapsed(),
            _ => {
                waits.insert(token.to_owned(), Wait { mark, since: Instant::now(), cause: None });
                Duration::ZERO
            }
        };
        self.period.checked_sub(waited).filter(|left| !left.is_zero())
    }

    pub(super) fn cause(&self, token: &str) -> Option<String> {
        self.waits.lock().get(token)?.cause.clone()
    }

    pub(super) fn attempt<'a>(&'a self, token: &'a str, mark: Option<Mark>) -> Attempt<'a> {
        Attempt { grace: self, token, mark, cause: None }
    }

    pub(super) fn forget(&self, token: &str) {
        self.waits.lock().remove(token);
    }
}

/// A create under way. The grace begins when this is dropped, so also by a timeout or a panic.
pub(super) struct Attempt<'a> {
    grace: &'a Grace,
    token: &'a str,
    mark: Option<Mark>,
    pub(super) cause: Option<String>,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if let Some(mark) = self.mark.take() {
            let wait = Wait { mark, since: Instant::now(), cause: self.cause.take() };
            self.grace.waits.lock().insert(self.token.to_owned(), wait);
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use tokio::time::advance;

    use super::*;
    use crate::external::status::{Address, ExternalStatus};

    #[tokio::test(start_paused = true)]
    async fn each_mark_has_its_own_grace_and_none_leaves_no_memory() {
        let (grace, mut status) = (Grace::new(Duration::from_secs(10)), ExternalStatus::default());
        let left = |status: &ExternalStatus| grace.left("token", status.mark()).map(|left| left.as_secs());
        status.begin_attempt(Timestamp::UNIX_EPOCH, Address::default());
        assert_eq!(left(&status), Some(10));
        advance(Duration::from_secs(4)).await;
        assert_eq!(left(&status), Some(6));
        status.begin_attempt(Timestamp::UNIX_EPOCH, Address::default());
        assert_eq!(left(&status), Some(10));
        advance(Duration::from_secs(10)).await;
        assert_eq!(left(&status), None);
        status.clear_mark();
        assert_eq!(left(&status), None);
        assert!(grace.waits.lock().is_empty());
    }
}

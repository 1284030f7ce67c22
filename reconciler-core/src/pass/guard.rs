//! Runs a hook so that nothing it does can take the pass down with it.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use crate::{clock::after, failures::Panicked, outcome::Failure};

#[derive(Debug, thiserror::Error)]
#[error("the hook timed out after {0:?}")]
pub(super) struct TimedOut(Duration);

/// Turns a panic into a failure.
// No `async fn`, which would hold `work` twice.
pub(crate) fn catching<T>(
    work: impl Future<Output = Result<T, Failure>>,
) -> impl Future<Output = Result<T, Failure>> {
    // A half-changed status is what we want: it holds all that the hook had learned.
    AssertUnwindSafe(work).catch_unwind().map(|caught| {
        caught.unwrap_or_else(|payload| Err(Failure::from(Panicked::new(&*payload)).reason("Panicked")))
    })
}

pub(super) async fn guarded<T>(
    hook: impl Future<Output = Result<T, Failure>>,
    timeout: Duration,
    interrupted: &CancellationToken,
) -> Result<T, Failure> {
    let deadline = after(timeout);
    tokio::select! {
        biased;
        result = catching(hook) => result,
        () = interrupted.cancelled() => Err(Failure::waiting("Interrupted", "the replica stopped in mid-pass")),
        () = sleep_until(deadline) => Err(Failure::from(TimedOut(timeout)).reason("TimedOut")),
    }
}

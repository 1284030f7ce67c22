//! What a controller reports about itself, to whoever keeps metrics.

use std::time::Duration;

use crate::{Outcome, outcome::Retry, pass::Report};

/// How a pass ended, in controller-runtime's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PassResult {
    Success,
    Error,
    /// An error that is not retried.
    TerminalError,
    /// Waiting, with backoff.
    Requeue,
    RequeueAfter,
}

impl PassResult {
    pub(super) fn of(report: &Report) -> Self {
        let mut errors = report.failures().filter(|failure| !failure.is_waiting()).peekable();
        if errors.peek().is_some() {
            return if errors.all(|error| error.retry() == Retry::Never) {
                Self::TerminalError
            } else {
                Self::Error
            };
        }
        match &report.outcome {
            Ok(Outcome::Done) => Self::Success,
            Err(_) if report.backs_off() => Self::Requeue,
            Ok(Outcome::Requeue(_)) | Err(_) => Self::RequeueAfter,
        }
    }
}

/// The measurements of one controller.
pub(crate) trait Meter: Send + Sync {
    /// A key became ready to run.
    fn queued(&self) {}
    /// How many keys are ready to run.
    fn queue_depth(&self, _depth: usize) {}
    fn pass_started(&self, _waited: Duration) {}
    fn pass_ended(&self, _result: PassResult, _took: Duration) {}
    fn panicked(&self) {}
    /// A key was scheduled to run again after a delay.
    fn retried(&self) {}
}

/// Measures nothing.
impl Meter for () {}

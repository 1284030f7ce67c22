//! What a hook returns.

mod failure;

use std::time::Duration;

pub use failure::Failure;
pub(crate) use failure::{Retry, describe};

/// How a hook ended when nothing went wrong. Either way, the status that it set is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Nothing is left to do until something changes. From `finalize_kind`, this is the only result
    /// that releases the finalizer.
    Done,
    /// Run again after this delay, or sooner if something changes. The finalizer stays.
    ///
    /// A hook that advances in steps must return this: its own writes start no pass.
    Requeue(Duration),
}

//! Resources outside the cluster that are made once and never leak, wherever the operator crashes.
//!
//! Describe one with [`ExternalResource`], and hand it to the controller inside an [`External`], which
//! supplies both hooks. It is written against the crate's public API alone.

mod grace;
mod hooks;
mod resource;
mod sighting;
mod status;

pub use hooks::External;
pub use resource::{CreateError, ExternalResource, Lookup, Phase};
pub use status::ExternalStatus;

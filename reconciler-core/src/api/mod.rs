//! Requests to the API server, and the objects that they return.

mod compact;
mod endpoint;
mod events;
mod finalizer;
mod key;
mod kind;
pub(crate) mod merge;
pub(crate) mod names;
mod raw;
mod replay;
mod status;
mod version;

pub(crate) use compact::Compact;
pub(crate) use endpoint::{Endpoint, Part, Reply, code_of, open, retry_after, within};
pub(crate) use events::{EventType, Recorder};
pub use finalizer::{add_finalizer, remove_finalizer};
pub use key::ObjectKey;
pub(crate) use kind::Kind;
pub use kind::Object;
pub(crate) use raw::{DecodeError, RawObject};
pub(crate) use replay::{StatusChange, Winner};
pub(crate) use status::TypedStatus;
pub(crate) use version::Version;

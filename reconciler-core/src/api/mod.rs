//! Requests to the API server, and the objects that they return.

mod key;
mod kind;

pub use key::ObjectKey;
pub(crate) use kind::Kind;
pub use kind::Object;

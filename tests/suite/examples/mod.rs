//! The example operators do what their documentation says.

mod audit;
mod bucket;
pub(crate) mod store;
mod webapp;

//! The example operators do what their documentation says.

mod audit;
mod bucket;
mod webapp;

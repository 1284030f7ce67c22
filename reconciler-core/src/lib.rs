//! Kubernetes operators from two methods.

mod api;
mod clock;
mod controller;
mod outcome;
#[cfg(feature = "testing")]
pub mod testing;
mod text;

pub use outcome::{Failure, Outcome};

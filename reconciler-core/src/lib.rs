//! Kubernetes operators from two methods.

mod api;
mod clock;
mod controller;
mod outcome;
mod text;

pub use outcome::{Failure, Outcome};

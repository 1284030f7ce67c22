//! External resources.

mod crd;
mod creation;
mod deletion;
mod existing;
mod fake;
mod vpc;

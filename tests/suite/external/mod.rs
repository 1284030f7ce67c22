//! External resources.

mod crd;
mod creation;
mod deletion;
mod exclusive;
mod existing;
mod explored;
mod fake;
mod named;
mod postgres;
mod shelf;
mod vpc;

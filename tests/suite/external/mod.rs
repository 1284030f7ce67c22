//! External resources.

mod creation;
mod deletion;
mod existing;
mod fake;
mod vpc;

//! The versions of a kind, and the conversion between them. No I/O.
//!
//! All of it works on JSON, because the API server also sends parts of objects.

// Only a webhook or the embedded cluster converts.
#![cfg_attr(not(all(feature = "testing", feature = "webhooks")), allow(dead_code))]

mod convert;
mod declare;
mod managers;
mod moves;
mod remainder;
pub(crate) mod schema;
mod set;

#[cfg(feature = "testing")]
pub(crate) use self::convert::Leg;
pub use self::declare::{Served, Versions};
pub(crate) use self::set::VersionSet;

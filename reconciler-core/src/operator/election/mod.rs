//! Decides which replica runs passes on which keys.
//!
//! A replica keeps a `board` of the Leases, derives a `plan` from it, and works on each bucket by itself
//! (`hold`). The board may be stale: every write is a compare-and-swap, so that costs only time.

mod board;
mod campaign;
mod candidate;
mod clearance;
mod farewell;
mod hold;
mod leases;
mod membership;
mod orders;
mod plan;
mod seat;
mod settings;

pub(super) use candidate::Candidate;
pub use settings::Election;
pub(super) use settings::Rules;

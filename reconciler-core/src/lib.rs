//! Kubernetes operators from two methods.

mod api;
mod clock;
mod conditions;
mod controller;
mod outcome;
#[cfg(feature = "testing")]
pub mod testing;
mod text;

pub use conditions::{
    Condition, ConditionStatus, Conditions, ConditionsMut, HasConditions, Severity, StoredCondition,
};
pub use outcome::{Failure, Outcome};

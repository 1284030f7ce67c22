//! A kit for testing operators.

mod cluster;
mod faults;

pub use cluster::Cluster;
pub use faults::{ApiRequest, Exchange, Faults, Requests, Rule, RuleBuilder, Verb, Watches};

//! A kit for testing operators.

mod faults;

pub use faults::{ApiRequest, Exchange, Faults, Requests, Rule, RuleBuilder, Verb, Watches};

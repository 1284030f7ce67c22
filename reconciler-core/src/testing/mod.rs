//! A kit for testing operators.

mod cluster;
mod faults;
mod table;

pub use cluster::Cluster;
pub use faults::{ApiRequest, Exchange, Faults, Requests, Rule, RuleBuilder, Verb, Watches};
pub use table::{Row, Table, Write};

//! Runs passes: the queue, the workers and what wakes them.

mod leadership;
mod meter;
mod needs;

pub(crate) use leadership::{Leadership, Term};
pub(crate) use meter::{Meter, PassResult};
pub(crate) use needs::{Access, Needs};

//! Runs passes: the queue, the workers and what wakes them.

mod builder;
mod driver;
mod echo;
mod leadership;
mod meter;
mod needs;
mod piecemeal;
mod plan;
mod queue;
mod route;
mod watch;

pub use self::{builder::Controller, watch::Watch};
pub(crate) use self::{
    driver::Driver,
    leadership::Leadership,
    meter::{Meter, PassResult},
    needs::{Access, Needs},
    plan::{Assembled, Plan},
};

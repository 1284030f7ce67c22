//! The shapes of objects, and what follows from a shape alone.

pub(super) mod builtin;
pub(super) mod check;
pub(super) mod conform;
pub(super) mod model;
pub(super) mod typed;

//! Example operators. Each module but `demo` is an operator's own code, and can be copied as it is.
//! The programs that run them are in `examples/`.

pub mod audit;
pub mod bucket;
pub mod demo;
pub mod vpc;
pub mod webapp;

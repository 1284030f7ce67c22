//! What operators that exist need: several namespaces, kinds that come and go, a `main`, and rivals.

mod kinds;
mod namespaces;
mod program;
mod reasons;

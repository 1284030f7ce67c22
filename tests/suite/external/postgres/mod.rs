//! The example `postgres`, on a real control plane and a real database with rows in its tables.

mod kills;
mod mishaps;
mod server;
mod site;

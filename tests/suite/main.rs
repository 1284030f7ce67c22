//! Every scenario, in one binary so that it links once.

mod control_plane;
mod differential;
mod embedded;
mod examples;
mod pass;
mod table;

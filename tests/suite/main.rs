//! Every scenario, in one binary so that it links once.

mod control_plane;
mod differential;
mod embedded;
mod examples;
mod operator;
mod pass;
mod table;

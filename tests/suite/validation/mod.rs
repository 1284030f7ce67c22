//! Validation and defaults: in a pass, and at admission.

mod disk;
mod passes;

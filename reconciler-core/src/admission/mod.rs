//! A kind's validation and defaults, applied to JSON. No I/O.

mod defaults;

pub(crate) use self::defaults::Defaults;

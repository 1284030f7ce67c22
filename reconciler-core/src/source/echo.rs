//! A write of ours that a watch is going to show.

use crate::api::Version;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Echo {
    pub(crate) uid: Box<str>,
    pub(crate) effect: Effect,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    Stored(Version),
    Deleted,
}

//! What passes on one key hand on to each other.

use std::{collections::VecDeque, sync::Arc};

use crate::{
    api::{RawObject, StatusChange},
    context::{Applied, Claim},
};

#[derive(Default)]
pub(crate) struct Memory {
    /// Objects of this key that were seen deleted, oldest first. They come before a successor.
    pub(crate) departed: VecDeque<Departed>,
    /// A successor of the same name must never get these, so they go by UID.
    notes: Vec<(Box<str>, Notes)>,
}

#[derive(Clone)]
pub(crate) struct Departed {
    pub(crate) last_seen: Arc<RawObject>,
    /// The watch showed the deletion itself, so `last_seen` is how the object ended.
    pub(crate) witnessed: bool,
}

impl Departed {
    /// It went with our finalizer on it, and without ever being marked for deletion.
    pub(super) fn is_unfinalized(&self, claim: &Claim) -> bool {
        claim.finalizer.is_some() && claim.holds(&self.last_seen) && !self.last_seen.deleting
    }
}

/// What is remembered about one object.
#[derive(Default)]
pub(crate) struct Notes {
    /// `finalize_kind` has returned `Done`.
    pub(crate) finalized: bool,
    /// The writes that follow `Done` are through, so the object is left to those who still hold it.
    pub(crate) released: bool,
    /// The next hook starts from this, so that an id of an external resource outlives a failed write.
    pub(crate) unwritten: Option<StatusChange>,
    pub(crate) applied: Applied,
}

impl Memory {
    pub(crate) fn notes(&mut self, uid: &str) -> &mut Notes {
        let index = self.notes.iter().position(|(known, _)| **known == *uid).unwrap_or_else(|| {
            self.notes.reserve_exact(1);
            self.notes.push((uid.into(), Notes::default()));
            self.notes.len() - 1
        });
        &mut self.notes[index].1
    }

    pub(crate) fn forget(&mut self, uid: &str) {
        self.notes.retain(|(known, _)| **known != *uid);
    }

    /// What would be lost with this memory.
    pub(crate) fn debt(&self, claim: &Claim) -> Option<&'static str> {
        if self.departed.iter().any(|departed| departed.witnessed && departed.is_unfinalized(claim)) {
            Some("a vanished object not finalized")
        } else {
            self.notes.iter().any(|(_, notes)| notes.unwritten.is_some()).then_some("a status unwritten")
        }
    }

    /// Frees what says nothing, and tells whether anything is left.
    pub(crate) fn tidy(&mut self) -> bool {
        self.notes
            .retain(|(_, notes)| notes.finalized || notes.unwritten.is_some() || !notes.applied.is_empty());
        !self.notes.is_empty() || !self.departed.is_empty()
    }
}

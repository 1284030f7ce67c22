//! What the hook saw of the status, what the server has, and what is still unwritten.

use std::{borrow::Cow, sync::Arc};

use kube::core::Status;
use serde_json::Value;

use super::{
    culprits::{self, Path},
    replay::{StatusChange, Winner},
    typed::TypedStatus,
};
use crate::api::{RawObject, merge::diff};

/// Nothing in it is parsed until the hook has changed something.
pub(crate) struct Ledger {
    /// What the hook's changes are measured against: the status that it saw, or last stored.
    baseline: Baseline,
    /// The same, through the Rust type.
    typed_baseline: TypedStatus,
    /// The fields that the server's last refusal was about.
    culprits: Vec<Path>,
    /// The fields that are left out of every further write.
    withheld: Vec<Path>,
    refusal: Option<Refusal>,
}

enum Baseline {
    In(Arc<RawObject>),
    /// What the server would have, had nobody else written.
    Assumed(Value),
}

/// Why sending the same status again would get the same answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The operator's role or CRD is at fault, so the same status may be accepted later.
    SetUp,
    Content,
}

/// One try at storing a change.
pub(crate) struct Draft {
    /// A merge patch of the status. `None` if the server has it all.
    pub(crate) patch: Option<Value>,
    /// Someone else has changed the status since the baseline.
    pub(crate) is_merged: bool,
}

impl Ledger {
    pub(crate) fn new(object: &Arc<RawObject>, typed: TypedStatus) -> Self {
        Self {
            baseline: Baseline::In(object.clone()),
            typed_baseline: typed,
            culprits: Vec::new(),
            withheld: Vec::new(),
            refusal: None,
        }
    }

    /// What remains to be written for the object to have `wanted`.
    pub(crate) fn change_to(&self, wanted: &TypedStatus) -> serde_json::Result<Option<StatusChange>> {
        if self.typed_baseline == *wanted {
            return Ok(None);
        }
        let stored = match &self.baseline {
            Baseline::In(object) => object.status(),
            Baseline::Assumed(status) => status.clone(),
        };
        let change =
            StatusChange { stored, before: self.typed_baseline.to_value()?, after: wanted.to_value()? };
        Ok(Some(change).filter(|change| !change.is_empty()))
    }

    /// Lays `change` over the status of `current`.
    pub(crate) fn draft(&self, change: &StatusChange, current: &RawObject, winner: Winner) -> Draft {
        let theirs = match &self.baseline {
            Baseline::In(seen) if seen.status_text() == current.status_text() => {
                Cow::Borrowed(&change.stored)
            }
            _ => Cow::Owned(current.status()),
        };
        let mut status = change.onto(&theirs, winner);
        self.withheld.iter().for_each(|path| culprits::put_back(status.to_mut(), &theirs, path));
        Draft { patch: diff(&theirs, &status), is_merged: *theirs != change.stored }
    }

    /// The server has `wanted` now, in `current`. `merged` is the change, if it met somebody else's.
    pub(crate) fn written(
        &mut self,
        wanted: TypedStatus,
        current: &Arc<RawObject>,
        merged: Option<(&StatusChange, Winner)>,
    ) {
        self.typed_baseline = wanted;
        self.baseline = match merged {
            // What others wrote stays their change, should the hook touch it later in this pass.
            Some((change, winner)) => Baseline::Assumed(change.onto(&change.stored, winner).into_owned()),
            None => Baseline::In(current.clone()),
        };
    }

    /// The server has answered `patch` with `answer`.
    pub(crate) fn blame(&mut self, patch: &Value, answer: &Status) {
        self.culprits = culprits::find(patch, answer);
    }

    /// Leaves what was last blamed out of further writes. `false` if that would change nothing.
    pub(crate) fn withhold_culprits(&mut self) -> bool {
        let before = self.withheld.len();
        self.withheld.append(&mut self.culprits);
        self.withheld.len() > before
    }

    /// No further write is tried in this pass.
    pub(crate) fn give_up(&mut self, refusal: Refusal) {
        self.refusal = Some(refusal);
    }

    pub(crate) fn is_given_up(&self) -> bool {
        self.refusal.is_some()
    }

    /// What the next pass must start from, so that an id in `wanted` is not lost. `is_final` says that no
    /// hook will run again.
    pub(crate) fn unwritten(&self, wanted: &TypedStatus, is_final: bool) -> Option<StatusChange> {
        match self.refusal {
            // It would spoil every later status.
            Some(Refusal::Content) => None,
            // It must not hold up the deletion.
            Some(Refusal::SetUp) if is_final => None,
            // One that cannot be parsed is reported by the attempt to write it.
            Some(Refusal::SetUp) | None => self.change_to(wanted).ok().flatten(),
        }
    }
}

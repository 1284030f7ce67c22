//! What passes remember of their children.

use std::collections::{BTreeMap, BTreeSet};

use super::{dispute::Dispute, drift::Receipt};
use crate::{api::ObjectKey, env::SourceId, source::Echo};

pub(super) type Slot = (SourceId, ObjectKey);

/// What is known of one owner's children, kept from pass to pass.
#[derive(Default)]
pub(crate) struct Applied {
    pub(super) receipts: BTreeMap<Slot, Receipt>,
    pub(super) disputes: BTreeMap<Slot, Dispute>,
}

impl Applied {
    pub(crate) fn is_empty(&self) -> bool {
        self.receipts.is_empty() && self.disputes.is_empty()
    }
}

/// What one pass did to its children.
#[derive(Default)]
pub(crate) struct ChildWrites {
    pub(crate) applied: Applied,
    pub(crate) echoes: Vec<Echo>,
    /// Applied or created in this pass, or found to need neither.
    pub(super) wanted: BTreeSet<Slot>,
}

impl ChildWrites {
    /// Call only if the hook ran to its end.
    pub(crate) fn forget_unwanted(&mut self) {
        self.applied.receipts.retain(|child, _| self.wanted.contains(child));
        self.applied.disputes.retain(|child, _| self.wanted.contains(child));
    }
}

//! What passes remember of their children.

use std::collections::{BTreeMap, BTreeSet};

use super::drift::Receipt;
use crate::{api::ObjectKey, env::SourceId, source::Echo};

pub(super) type Slot = (SourceId, ObjectKey);

/// The receipts of one owner's children, kept from pass to pass.
pub(crate) type Applied = BTreeMap<Slot, Receipt>;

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
        self.applied.retain(|child, _| self.wanted.contains(child));
    }
}

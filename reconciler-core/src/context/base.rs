//! The status that a hook's changes are measured against.

use std::sync::Arc;

use serde_json::Value;

use crate::api::{RawObject, StatusChange, TypedStatus};

/// Nothing in it is parsed until the hook has changed something.
pub(super) struct Base {
    stored: Stored,
    /// The same, through the Rust type.
    typed: TypedStatus,
}

enum Stored {
    In(Arc<RawObject>),
    /// What the server would have, had nobody else written.
    Assumed(Value),
}

impl Base {
    pub(super) fn of(object: &Arc<RawObject>, typed: TypedStatus) -> Self {
        Self { stored: Stored::In(object.clone()), typed }
    }

    pub(super) fn assuming(stored: Value, typed: TypedStatus) -> Self {
        Self { stored: Stored::Assumed(stored), typed }
    }

    /// By the text, so the status may be the same although this is false.
    pub(super) fn is_stored_in(&self, object: &RawObject) -> bool {
        matches!(&self.stored, Stored::In(base) if base.status_text() == object.status_text())
    }

    /// By the text, so the status may be the same although this is false.
    pub(super) fn is_unchanged_in(&self, status: &TypedStatus) -> bool {
        self.typed == *status
    }

    pub(super) fn change_to(&self, status: &TypedStatus) -> serde_json::Result<StatusChange> {
        let stored = match &self.stored {
            Stored::In(object) => object.status()?,
            Stored::Assumed(status) => status.clone(),
        };
        Ok(StatusChange { stored, before: self.typed.to_value()?, after: status.to_value()? })
    }
}

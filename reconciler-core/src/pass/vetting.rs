//! Whether a live object's spec lets `reconcile_kind` run.

use super::{Pass, memory::Carryover};
use crate::{
    api::{EventType, Object, RawObject},
    failures::caught,
    outcome::Failure,
};

const INVALID_SPEC: &str = "InvalidSpec";

impl<K: Object> Pass<K> {
    /// An object that worked before a release made its spec invalid goes on until that spec changes.
    pub(super) fn vet(&self, stored: &RawObject, object: &K, carried: &mut Carryover) -> Result<(), Failure> {
        let errors = caught(|| Ok(self.behaviour.policy.errors(object, None)))?;
        let is_excused = carried.excused.is_some() && carried.excused == stored.generation;
        if errors.is_empty() || is_excused {
            return Ok(());
        }
        if !self.has_worked(stored, object) {
            return Err(Failure::from(errors).reason(INVALID_SPEC).permanent());
        }
        // Remembered, since it may be unready for a while and must then still be repaired.
        carried.excused = stored.generation;
        let note = format!(
            "it goes on as it is, but will stall when its spec changes and this is not mended: {errors}"
        );
        tracing::warn!(reason = INVALID_SPEC, cause = note, "a working object is invalid");
        self.env.record(stored, EventType::Warning, INVALID_SPEC, note);
        Ok(())
    }

    /// Whether its status says that this very generation was reconciled.
    fn has_worked(&self, stored: &RawObject, object: &K) -> bool {
        let observed = match &self.behaviour.conditions {
            Some(lifecycle) => match lifecycle.happy(object) {
                Some(happy) if happy.is_true() => happy.observed_generation.or(stored.observed_generation()),
                _ => None,
            },
            None => stored.observed_generation(),
        };
        observed.is_some() && observed == stored.generation
    }
}

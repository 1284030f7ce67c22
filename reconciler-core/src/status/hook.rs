//! The status in the hook's copy of the object.

use parking_lot::Mutex;

use super::typed::TypedStatus;
use crate::{
    api::Object,
    clock::Clock,
    conditions::{Lifecycle, Snapshot, Trouble},
    definition::StatusWrites,
    outcome::{Failure, Retry},
};

pub(crate) struct HookStatus<K> {
    writes: StatusWrites,
    clock: Clock,
    /// With the conditions as last stored, whose times are kept.
    conditions: Option<(Lifecycle<K>, Mutex<Snapshot>)>,
}

impl<K: Object> HookStatus<K> {
    /// `object` is as the server has it.
    pub(crate) fn new(
        writes: StatusWrites,
        clock: Clock,
        conditions: Option<Lifecycle<K>>,
        object: &K,
    ) -> Self {
        let conditions = conditions.map(|lifecycle| (lifecycle, lifecycle.snapshot(object).into()));
        Self { writes, clock, conditions }
    }

    /// The status as it stands. A kind whose status is never written has none.
    pub(crate) fn read(&self, object: &K) -> serde_json::Result<TypedStatus> {
        match self.writes {
            StatusWrites::Never => Ok(TypedStatus::default()),
            StatusWrites::Ordered | StatusWrites::First => TypedStatus::of(object),
        }
    }

    /// The status as it would be written now.
    pub(crate) fn wanted(&self, object: &mut K) -> serde_json::Result<TypedStatus> {
        if let Some((lifecycle, stored)) = &self.conditions {
            lifecycle.stamp(object, &stored.lock(), self.clock.now());
        }
        self.read(object)
    }

    /// The server has taken the status of `object`.
    pub(crate) fn stored(&self, object: &K) {
        if let Some((lifecycle, stored)) = &self.conditions {
            *stored.lock() = lifecycle.snapshot(object);
        }
    }

    /// Before `reconcile_kind`.
    pub(crate) fn begin(&self, object: &mut K) {
        if let Some((lifecycle, _)) = &self.conditions {
            lifecycle.begin(object);
        }
    }

    /// After `reconcile_kind`, which saw `generation`.
    pub(crate) fn observed(&self, object: &mut K, generation: Option<i64>) {
        if let Some((lifecycle, _)) = &self.conditions {
            lifecycle.observe(object, generation);
        }
    }

    pub(crate) fn has_conditions(&self) -> bool {
        self.conditions.is_some()
    }

    /// Puts `failure` into the conditions, or with `None` takes the last one out.
    pub(crate) fn show(&self, object: &mut K, failure: Option<&Failure>) {
        let Some((lifecycle, _)) = &self.conditions else { return };
        let message = failure.map(Failure::to_string).unwrap_or_default();
        let trouble = failure.map(|failure| Trouble {
            stalled: failure.retry() == Retry::Never || failure.is_stalled(),
            waiting: failure.is_waiting(),
            reason: failure.shown_reason(),
            message: &message,
        });
        lifecycle.show(object, trouble);
    }
}

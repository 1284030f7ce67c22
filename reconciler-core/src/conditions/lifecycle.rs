//! What a pass does to conditions around the hook.

use k8s_openapi::jiff::Timestamp;

use super::{
    Condition, Conditions, HasConditions, editor::Editor, fields::ConditionList, set::ConditionSet,
    trouble::Trouble, turn::whole_seconds, view,
};

/// A kind's condition set, usable without the bound `K: HasConditions`.
#[doc(hidden)]
pub struct Lifecycle<K> {
    set: ConditionSet,
    read: fn(&K) -> Conditions<'_>,
    edit: fn(&mut K) -> Editor<'_>,
}

/// The conditions as they are stored, sorted by type.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot(Vec<Condition>);

impl<K> Lifecycle<K> {
    /// That of `K`.
    pub fn of() -> Self
    where
        K: HasConditions,
    {
        Self { set: K::__SET, read: K::conditions, edit: view::edit }
    }

    pub(crate) fn set(&self) -> ConditionSet {
        self.set
    }

    pub(crate) fn happy(&self, object: &K) -> Option<Condition> {
        (self.read)(object).get(self.set.happy)
    }

    pub(crate) fn snapshot(&self, object: &K) -> Snapshot {
        let mut conditions = (self.read)(object).list.map(ConditionList::all).unwrap_or_default();
        conditions.sort_by(|a, b| a.type_.cmp(&b.type_));
        Snapshot(conditions)
    }

    /// Before the hook, on a live object: adds the missing conditions, and withdraws what was said about an
    /// older generation.
    pub(crate) fn begin(&self, object: &mut K) {
        let mut editor = (self.edit)(object);
        editor.forget_last_hook();
        editor.begin();
    }

    /// After the hook, on a live object: records the generation that it saw.
    pub(crate) fn observe(&self, object: &mut K, generation: Option<i64>) {
        if let Some(field) = (self.edit)(object).observed {
            field.store(generation);
        }
    }

    /// After the hook: shows `trouble`, or that there is none.
    pub(crate) fn show(&self, object: &mut K, trouble: Option<Trouble<'_>>) {
        if !self.set.failure_conditions && !self.set.synced {
            return;
        }
        if let Some(trouble) = trouble {
            (self.edit)(object).show_trouble(trouble);
        } else if let Some(mut editor) = self.edit_existing(object) {
            editor.show_success();
        }
    }

    /// Before each write: a time moves only if the status did, however often the hook changed its mind.
    pub(crate) fn stamp(&self, object: &mut K, before: &Snapshot, now: Timestamp) {
        let Some(mut editor) = self.edit_existing(object) else { return };
        editor.withdraw_unfounded_happiness();
        editor.list.update_each(&|mut condition| {
            let time = before.transition_time(&condition, whole_seconds(now));
            (condition.last_transition_time != time).then(|| {
                condition.last_transition_time = time;
                condition
            })
        });
    }

    fn edit_existing<'a>(&self, object: &'a mut K) -> Option<Editor<'a>> {
        let has_status = (self.read)(object).list.is_some();
        has_status.then(|| (self.edit)(object))
    }
}

impl<K> Clone for Lifecycle<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Lifecycle<K> {}

impl Snapshot {
    fn transition_time(&self, condition: &Condition, now: Timestamp) -> Option<Timestamp> {
        // A list that is no list-map can hold a type twice.
        let start = self.0.partition_point(|old| old.type_ < condition.type_);
        let mut same_type = self.0[start..].iter().take_while(|old| old.type_ == condition.type_);
        if same_type.clone().any(|old| old == condition) {
            return condition.last_transition_time;
        }
        let Some(old) = same_type.find(|old| old.status == condition.status) else { return Some(now) };
        // A missing time is filled in, but is no reason to write.
        let is_same = old.reason == condition.reason
            && old.message == condition.message
            && old.observed_generation == condition.observed_generation;
        old.last_transition_time.or((!is_same).then_some(now))
    }
}

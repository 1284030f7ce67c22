//! From a change of a declared kind to the keys that it concerns.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
};

use super::watch::Declaration;
use crate::{
    api::{DecodeError, Kind, ObjectKey, RawObject},
    cache::Change,
    context::{Env, SourceId},
    pass::Panicked,
};

pub(super) fn concerned(
    env: &Env,
    id: SourceId,
    declaration: &Declaration,
    change: &Change,
) -> BTreeSet<ObjectKey> {
    let mut keys = env.tracker.lock().readers(id, change);
    if declaration.owned {
        // The old state too: whoever loses a child must learn of it.
        keys.extend(
            change.previous.iter().chain([&change.object]).filter_map(|child| owner_of(child, env.kind())),
        );
    }
    if keys.is_empty() && declaration.mapper.is_none() {
        return keys;
    }
    // A filter that fails must not hide a change.
    if !declaration
        .filters
        .iter()
        .all(|filter| call_user("filter", change, || filter(change)).unwrap_or(true))
    {
        return BTreeSet::new();
    }
    if let Some(mapper) = &declaration.mapper {
        for state in change.previous.iter().chain([&change.object]) {
            keys.extend(call_user("mapping function", change, || mapper(state)).into_iter().flatten());
        }
    }
    keys
}

fn owner_of(child: &RawObject, kind: &Kind) -> Option<ObjectKey> {
    let owner = child.controller.as_ref()?;
    let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
    let namespace = child.key.namespace().filter(|_| kind.namespaced);
    (owner.kind == kind.name() && group == kind.resource.group)
        .then(|| ObjectKey::new(namespace, &owner.name))
}

fn call_user<T>(what: &str, change: &Change, call: impl FnOnce() -> Result<T, DecodeError>) -> Option<T> {
    let cause = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(result)) => return Some(result),
        Ok(Err(misfit)) => misfit.to_string(),
        Err(payload) => Panicked::new(&*payload).to_string(),
    };
    tracing::error!(key = %change.object.key, cause, "the {what} of a watch failed");
    None
}

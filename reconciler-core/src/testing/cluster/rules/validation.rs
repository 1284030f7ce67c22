//! Whether an object may be stored: each kind's rules, in one place.

use serde_json::Value;

use super::{
    builtin::check_builtin,
    crds::check_crd,
    events::check_event,
    metadata::{check_metadata, warn_of_finalizers},
};
use crate::testing::cluster::{
    kinds::{
        convert::EVENTS,
        kind::{CRDS, Kind, Origin},
    },
    protocol::{at::At, object::equal_except, refusal::Result},
    schema::check::check_value,
};

/// Checks `new`, which replaces `old` if there is one.
pub(crate) fn validate(
    kind: &Kind,
    new: &Value,
    old: Option<&Value>,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let mut causes = Vec::new();
    check_metadata(kind, new, old, &mut causes);
    match kind.resource.as_str() {
        EVENTS => check_event(new, old, &mut causes)?,
        CRDS => check_crd(new, &mut causes),
        _ if kind.origin == Origin::Registered => check_value(&kind.schema, new, old, At::Root, &mut causes),
        // A write to the status or the metadata passes, however the rest was seeded.
        _ if kind.is_typed() && old.is_none_or(|old| !equal_except(old, new, &["metadata", "status"])) => {
            check_builtin(kind, new, old, &mut causes);
        }
        _ => {}
    }
    kind.unless_valid(new, &causes)?;
    warn_of_finalizers(new, old, warnings);
    Ok(())
}

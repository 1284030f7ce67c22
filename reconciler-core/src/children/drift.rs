//! Whether applying a manifest would change anything.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::{
    fields::{drop_others_items, has_lost},
    parts::{AUTHORED, body},
    quantity::respelled,
};
use crate::api::merge::contains;

/// A manifest and the child that is known to result from it.
///
/// The server rewrites some values, such as quantities, so that a child never equals its manifest. And
/// in an atomic map, such as a Service's selector, a further entry is drift. Remembering covers both.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receipt {
    manifest: u64,
    result: u64,
    /// Former managers' fields could not be removed. It is tried again after the next apply that is sent.
    pub(super) is_takeover_refused: bool,
}

impl Receipt {
    pub(super) fn new(manifest: &Value, child: &Value, is_takeover_refused: bool) -> Self {
        Self { manifest: hash(manifest), result: hash_body(child), is_takeover_refused }
    }

    pub(super) fn is_for(self, manifest: &Value) -> bool {
        self.manifest == hash(manifest)
    }
}

/// `our_fields` are known only if someone else owns a part of the child's content.
pub(super) fn is_applied(
    manifest: &Value,
    child: &Value,
    receipt: Option<Receipt>,
    our_fields: Option<&str>,
) -> bool {
    let has_values = || {
        let Ok(fields) = our_fields.map(serde_json::from_str::<Value>).transpose() else { return false };
        let [manifest, mut child] = respelled(manifest, child);
        fields.iter().for_each(|fields| drop_others_items(&mut child, fields));
        body(&manifest).all(|(name, ours)| {
            contains(&child[name], ours)
                && !fields.iter().any(|fields| has_lost(fields, name, ours, &child[name]))
        })
    };
    has_metadata(manifest, child)
        && match receipt {
            Some(receipt) if !receipt.is_for(manifest) => false,
            Some(receipt) => receipt.result == hash_body(child) || our_fields.is_some() && has_values(),
            None => has_values(),
        }
}

/// Others add entries to each of these fields, and that is no drift.
fn has_metadata(manifest: &Value, child: &Value) -> bool {
    AUTHORED.iter().all(|field| match (&child["metadata"][field], &manifest["metadata"][field]) {
        (Value::Array(all), Value::Array(ours)) => {
            ours.iter().all(|ours| all.iter().any(|one| contains(one, ours)))
        }
        (all, ours) => ours.is_null() || contains(all, ours),
    })
}

fn hash_body(child: &Value) -> u64 {
    hash(&Vec::from_iter(body(child)))
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with(spec: &Value) -> Value {
        json!({"metadata": {"name": "a"}, "spec": spec})
    }

    #[test]
    fn defaults_are_no_change() {
        let child = with(&json!({"a": 1, "b": 2, "defaulted": 3}));
        assert!(is_applied(&with(&json!({"a": 1, "b": 2})), &child, None, None));
        assert!(!is_applied(&with(&json!({"a": 1, "b": 9})), &child, None, None));
    }

    #[test]
    fn a_receipt_sees_through_rewritten_values_and_notices_further_entries() {
        let (manifest, child) = (with(&json!({"cpu": "0.5"})), with(&json!({"cpu": "500m"})));
        let receipt = Some(Receipt::new(&manifest, &child, false));
        assert!(!is_applied(&manifest, &child, None, None));
        assert!(is_applied(&manifest, &child, receipt, None));
        assert!(!is_applied(&manifest, &with(&json!({"cpu": "500m", "more": 1})), receipt, None));
    }

    #[test]
    fn a_further_entry_is_drift_only_where_it_cost_us_the_map() {
        let pod = |selector: Value| with(&json!({"pods": [{"name": "a", "selector": selector}]}));
        let (manifest, child) = (pod(json!({"x": 1})), pod(json!({"x": 1, "y": 2})));
        let owning = |ours: Value| json!({"f:spec": {"f:pods": {r#"k:{"name":"a"}"#: ours}}}).to_string();
        let (granular, lost) = (json!({"f:name": {}, "f:selector": {"f:x": {}}}), json!({"f:name": {}}));
        assert!(is_applied(&manifest, &child, None, Some(&owning(granular))));
        assert!(!is_applied(&manifest, &child, None, Some(&owning(lost.clone()))));
        assert!(is_applied(&manifest, &manifest, None, Some(&owning(lost))));
    }
}

//! Reads a child's readiness, whatever its kind.

use serde::Serialize;
use serde_json::Value;

use super::{
    Condition,
    ConditionStatus::{self, True, Unknown},
    ConditionsMut,
};

impl<T: AsRef<str>> ConditionsMut<'_, T> {
    /// Marks `type_` as the condition `child_type` of `child` stands, such as a Deployment's `"Available"`.
    ///
    /// The child is any object with `status.conditions`. The mark is Unknown while the child lacks the
    /// condition, or its controller has not seen its latest spec.
    pub fn mirror(&mut self, type_: T, child: &impl Serialize, child_type: impl AsRef<str>) {
        let (status, reason, message) = readiness(child, child_type.as_ref());
        self.mark(type_, status, &reason, &message);
    }
}

/// The status, reason and message that the child's condition `type_` gives its owner's.
fn readiness(child: &impl Serialize, type_: &str) -> (ConditionStatus, String, String) {
    match serde_json::to_value(child) {
        Ok(child) => judge(&child, type_),
        Err(error) => (Unknown, "ChildUnreadable".into(), format!("cannot read the child's status: {error}")),
    }
}

fn judge(child: &Value, type_: &str) -> (ConditionStatus, String, String) {
    let (meta, status) = (&child["metadata"], &child["status"]);
    let kind = child["kind"].as_str().unwrap_or("child");
    let name = meta["name"].as_str().unwrap_or_default();
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let found = conditions.filter(|it| it["type"] == type_).find_map(Value::as_object).map(Condition::decode);
    let Some(condition) = found else {
        return (Unknown, "ChildPending".into(), format!("{kind} {name:?} has not reported {type_} yet"));
    };
    // Kinds that track no generation are taken at their word.
    let lags = |observed: Option<i64>| observed.zip(meta["generation"].as_i64()).is_some_and(|(a, b)| a < b);
    if lags(status["observedGeneration"].as_i64()) || lags(condition.observed_generation) {
        return (
            Unknown,
            "ChildPending".into(),
            format!("{kind} {name:?} has not observed its latest spec yet"),
        );
    }
    if condition.is_true() {
        return (True, String::new(), String::new());
    }
    let reason = if condition.reason.is_empty() { "ChildNotReady".into() } else { condition.reason };
    let message = match condition.message.as_str() {
        "" => format!("{kind} {name:?}: {type_} is {}", condition.status),
        message => format!("{kind} {name:?}: {message}"),
    };
    (condition.status, reason, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{ConditionStatus::False, *};

    fn of(status: &Value) -> (ConditionStatus, String, String) {
        let child =
            json!({"kind": "Deployment", "metadata": {"name": "web", "generation": 2}, "status": status});
        readiness(&child, "Available")
    }

    #[test]
    fn carries_the_childs_status_and_says_whose_it_is() {
        let down = json!({"type": "Available", "status": "False", "reason": "TooFew", "message": "0 of 2"});
        assert_eq!(
            of(&json!({"observedGeneration": 2, "conditions": [{"type": "Other", "status": "True"}, down]})),
            (False, "TooFew".into(), "Deployment \"web\": 0 of 2".into())
        );
        assert_eq!(of(&json!({"conditions": [{"type": "Available", "status": "True"}]})).0, True);
    }

    #[test]
    fn is_unknown_until_the_child_has_spoken_about_its_latest_spec() {
        for status in [
            json!(null),
            json!({"conditions": "nonsense"}),
            json!({"observedGeneration": 1, "conditions": [{"type": "Available", "status": "True"}]}),
            json!({"conditions": [{"type": "Available", "status": "False", "observedGeneration": 1}]}),
        ] {
            let (status, reason, _) = of(&status);
            assert_eq!((status, reason.as_str()), (Unknown, "ChildPending"));
        }
    }
}

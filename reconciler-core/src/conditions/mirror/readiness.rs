//! Whether an object is as its spec says, by the rules of kstatus, which Flux and Helm wait by.

use serde_json::Value;

use crate::conditions::{
    Condition,
    ConditionStatus::{self, False, Unknown},
};

/// What an object lacks.
#[derive(Debug)]
pub(super) struct Unready {
    /// False if waiting will not help.
    pub(super) status: ConditionStatus,
    pub(super) reason: String,
    pub(super) message: String,
}

type Verdict = Result<(), Unready>;

pub(super) fn check(object: &Value) -> Verdict {
    let (meta, status) = (&object["metadata"], &object["status"]);
    if !meta["deletionTimestamp"].is_null() {
        return Err(unready(Unknown, "ChildTerminating", "it is being deleted"));
    }
    let group =
        object["apiVersion"].as_str().and_then(|it| it.split_once('/')).map_or("", |(group, _)| group);
    // The controllers of workloads always note a generation. Other kinds that do not are taken at their word.
    let observed = status["observedGeneration"].as_i64().or((group == "apps").then_some(0));
    require_current(object, observed)?;
    match (group, object["kind"].as_str().unwrap_or_default()) {
        ("apps", "Deployment") => deployment(object),
        ("apps", "StatefulSet") => stateful_set(object),
        ("apps", "DaemonSet") => daemon_set(object),
        ("apps", "ReplicaSet") => replicas(object, &["fullyLabeled", "available", "ready"]),
        ("batch", "Job") => job(object),
        ("", "Pod") => pod(object),
        ("", "PersistentVolumeClaim") => match status["phase"].as_str() {
            Some("Bound") => Ok(()),
            Some("Lost") => Err(unready(False, "ClaimLost", "it has lost its volume")),
            _ => Err(pending("it is not bound")),
        },
        ("", "Service") if object["spec"]["type"] == "LoadBalancer" => require(
            object["spec"]["clusterIP"].as_str().is_some_and(|ip| !ip.is_empty()),
            "it has no cluster IP",
        ),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            forbid(find(object, "NamesAccepted").filter(|it| it.status == False), False)?;
            require(find_true(object, "Established").is_some(), "it is not established")
        }
        _ => by_conditions(object),
    }
}

fn by_conditions(object: &Value) -> Verdict {
    let ready = find(object, "Ready");
    require_current(object, ready.as_ref().and_then(|ready| ready.observed_generation))?;
    forbid(find_true(object, "Stalled"), False)?;
    forbid(find_true(object, "Reconciling"), Unknown)?;
    ready.filter(|ready| !ready.is_true()).map_or(Ok(()), |ready| Err(quoting(&ready, ready.status)))
}

fn deployment(object: &Value) -> Verdict {
    let progressing = find(object, "Progressing");
    forbid(progressing.clone().filter(|it| it.reason == "ProgressDeadlineExceeded"), False)?;
    replicas(object, &["updated", "available", "ready"])?;
    // Without a deadline its controller reports no progress.
    let has_deadline =
        object["spec"]["progressDeadlineSeconds"].as_i64().is_some_and(|it| it < i32::MAX.into());
    let is_through = progressing.is_some_and(|it| it.is_true() && it.reason == "NewReplicaSetAvailable");
    require(is_through || !has_deadline, "its rollout has not ended")?;
    require(find_true(object, "Available").is_some(), "it is not available")
}

fn stateful_set(object: &Value) -> Verdict {
    let (strategy, status) = (&object["spec"]["updateStrategy"], &object["status"]);
    replicas(object, &["ready"])?;
    if strategy["type"] == "OnDelete" {
        return Ok(());
    }
    if let Some(partition) = strategy["rollingUpdate"]["partition"].as_i64() {
        return at_least(object, "updatedReplicas", desired(object).saturating_sub(partition), "updated");
    }
    at_least(object, "currentReplicas", desired(object), "current")?;
    require(status["currentRevision"] == status["updateRevision"], "its rollout has not ended")
}

fn daemon_set(object: &Value) -> Verdict {
    let desired = count(object, "desiredNumberScheduled");
    at_least(object, "currentNumberScheduled", desired, "scheduled")?;
    if object["spec"]["updateStrategy"]["type"] != "OnDelete" {
        at_least(object, "updatedNumberScheduled", desired, "updated")?;
    }
    at_least(object, "numberAvailable", desired, "available")?;
    at_least(object, "numberReady", desired, "ready")
}

/// kstatus is content once a Job has started. Whoever waits for one wants its end.
fn job(object: &Value) -> Verdict {
    forbid(find_true(object, "Failed").or_else(|| find_true(object, "FailureTarget")), False)?;
    require(find_true(object, "Complete").is_some(), "it is not complete")
}

fn pod(object: &Value) -> Verdict {
    let status = &object["status"];
    if status["phase"] == "Failed" {
        return Err(unready(False, "PodFailed", status["message"].as_str().unwrap_or("it has failed")));
    }
    if status["phase"] == "Succeeded" || find_true(object, "Ready").is_some() {
        return Ok(());
    }
    let mut containers = status["containerStatuses"].as_array().into_iter().flatten();
    if let Some(crashing) = containers.find(|it| it["state"]["waiting"]["reason"] == "CrashLoopBackOff") {
        return Err(unready(
            False,
            "CrashLoopBackOff",
            &format!("the container {} keeps crashing", crashing["name"]),
        ));
    }
    forbid(find(object, "PodScheduled").filter(|it| it.status == False), Unknown)?;
    Err(pending("it is not ready"))
}

/// There are just the desired replicas, and all are in each of `states`.
fn replicas(object: &Value, states: &[&str]) -> Verdict {
    let (desired, present) = (desired(object), count(object, "replicas"));
    let counted = at_least(object, "replicas", desired, "there")
        .and_then(|()| {
            states.iter().try_for_each(|it| at_least(object, &format!("{it}Replicas"), desired, it))
        })
        .and_then(|()| {
            require(present <= desired, &format!("there are still {present} replicas, not {desired}"))
        });
    // A quota or an admission policy that refuses the Pods says more than their number.
    counted.map_err(|short| find_true(object, "ReplicaFailure").map_or(short, |cause| quoting(&cause, False)))
}

fn at_least(object: &Value, field: &str, desired: i64, state: &str) -> Verdict {
    let count = count(object, field);
    require(count >= desired, &format!("{count} of {desired} replicas are {state}"))
}

fn desired(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

fn count(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or_default()
}

pub(super) fn find(object: &Value, type_: &str) -> Option<Condition> {
    let conditions = object["status"]["conditions"].as_array()?.iter();
    conditions.filter(|it| it["type"] == type_).find_map(Value::as_object).map(Condition::decode)
}

fn find_true(object: &Value, type_: &str) -> Option<Condition> {
    find(object, type_).filter(Condition::is_true)
}

fn require_current(object: &Value, observed: Option<i64>) -> Verdict {
    require(!lags(object, observed), "it has not observed its latest spec yet")
}

pub(super) fn lags(object: &Value, observed: Option<i64>) -> bool {
    observed
        .zip(object["metadata"]["generation"].as_i64())
        .is_some_and(|(observed, latest)| observed < latest)
}

fn require(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(pending(otherwise)) }
}

fn forbid(condition: Option<Condition>, status: ConditionStatus) -> Verdict {
    condition.map_or(Ok(()), |condition| Err(quoting(&condition, status)))
}

pub(super) fn quoting(condition: &Condition, status: ConditionStatus) -> Unready {
    let reason = if condition.reason.is_empty() { "ChildNotReady" } else { &condition.reason };
    match condition.message.as_str() {
        "" => unready(status, reason, &format!("{} is {}", condition.type_, condition.status)),
        message => unready(status, reason, message),
    }
}

pub(super) fn pending(message: &str) -> Unready {
    unready(Unknown, "ChildPending", message)
}

fn unready(status: ConditionStatus, reason: &str, message: &str) -> Unready {
    Unready { status, reason: reason.into(), message: message.into() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{ConditionStatus::True, *};

    /// Judges `ready`, and then `ready` with each of the merge patches.
    #[track_caller]
    fn judge(api_version: &str, kind: &str, mut ready: Value, changes: &[(Value, ConditionStatus)]) {
        let head = json!({"apiVersion": api_version, "kind": kind, "metadata": {"generation": 2}});
        json_patch::merge(&mut ready, &head);
        let deleting = (json!({"metadata": {"deletionTimestamp": "now"}}), Unknown);
        for (change, expected) in changes.iter().chain([&(json!({}), True), &deleting]) {
            let mut object = ready.clone();
            json_patch::merge(&mut object, change);
            assert_eq!(check(&object).map_or_else(|it| it.status, |()| True), *expected, "{kind} {change}");
        }
    }

    fn status(status: &Value) -> Value {
        json!({"status": status})
    }

    fn with(type_: &str, is: &str, reason: &str) -> Value {
        status(&json!({"conditions": [{"type": type_, "status": is, "reason": reason}]}))
    }

    #[test]
    fn a_deployment_is_ready_once_only_new_pods_are_there() {
        let ready = json!({"spec": {"replicas": 2, "progressDeadlineSeconds": 600}, "status": {
            "observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2, "readyReplicas": 2,
            "conditions": [
                {"type": "Available", "status": "True"},
                {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
            ],
        }});
        let mut refused = with("ReplicaFailure", "True", "FailedCreate");
        refused["status"]["replicas"] = 1.into();
        let changes = [
            (json!({"status": null}), Unknown),
            (status(&json!({"observedGeneration": 1})), Unknown),
            (status(&json!({"replicas": 3})), Unknown),
            (status(&json!({"updatedReplicas": 1})), Unknown),
            (with("Available", "True", ""), Unknown),
            (with("Progressing", "False", "ProgressDeadlineExceeded"), False),
            (refused, False),
        ];
        judge("apps/v1", "Deployment", ready, &changes);
    }

    #[test]
    fn a_stateful_set_rolls_as_far_as_its_strategy_says() {
        let ready = json!({"spec": {"replicas": 2}, "status": {
            "observedGeneration": 2, "replicas": 2, "readyReplicas": 2, "currentReplicas": 2, "updatedReplicas": 1,
            "currentRevision": "a", "updateRevision": "a",
        }});
        let rolling =
            |strategy| json!({"spec": {"updateStrategy": strategy}, "status": {"updateRevision": "b"}});
        let changes = [
            (status(&json!({"readyReplicas": 1})), Unknown),
            (json!({"spec": {"replicas": 0}, "status": null}), Unknown),
            (rolling(json!({})), Unknown),
            (rolling(json!({"rollingUpdate": {"partition": 0}})), Unknown),
            (rolling(json!({"rollingUpdate": {"partition": 1}})), True),
            (rolling(json!({"type": "OnDelete"})), True),
        ];
        judge("apps/v1", "StatefulSet", ready, &changes);
    }

    #[test]
    fn a_daemon_set_is_ready_on_every_node() {
        let counts = ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady"];
        let mut ready = json!({"status": {"observedGeneration": 2, "desiredNumberScheduled": 2}});
        counts.iter().for_each(|count| ready["status"][count] = 2.into());
        judge("apps/v1", "DaemonSet", ready, &counts.map(|count| (status(&json!({count: 1})), Unknown)));
    }

    #[test]
    fn jobs_pods_and_claims() {
        let running = status(&json!({"active": 1, "conditions": null}));
        let changes = [(running, Unknown), (with("Failed", "True", "BackoffLimitExceeded"), False)];
        judge("batch/v1", "Job", with("Complete", "True", ""), &changes);
        let phase = |phase: &str| status(&json!({"phase": phase, "conditions": null}));
        let changes = [(phase("Running"), Unknown), (phase("Succeeded"), True), (phase("Failed"), False)];
        judge("v1", "Pod", with("Ready", "True", ""), &changes);
        judge(
            "v1",
            "PersistentVolumeClaim",
            phase("Bound"),
            &[(phase("Pending"), Unknown), (phase("Lost"), False)],
        );
    }

    #[test]
    fn any_other_kind_goes_by_its_conditions_even_if_it_is_called_job() {
        let changes = [
            (with("Ready", "False", "No"), False),
            (with("Stalled", "True", "No"), False),
            (with("Reconciling", "True", "Busy"), Unknown),
            (
                status(
                    &json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}),
                ),
                Unknown,
            ),
            (status(&json!({"conditions": "nonsense"})), True),
        ];
        judge("example.com/v1", "Job", with("Ready", "True", ""), &changes);
    }
}

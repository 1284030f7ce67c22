//! One child: its requests, and how they are tried again when the cache was behind.

use std::{fmt, sync::Arc};

use kube::{
    api::{DeleteParams, Preconditions, PropagationPolicy},
    core::Status,
};
use serde_json::Value;

use super::{family::Family, ledger::Slot};
use crate::{
    api::{Endpoint, Kind, ObjectKey, Part, RawObject, Reply, code_of},
    env::{Declared, SourceId, Tie},
    failures::step_failure,
    outcome::Failure,
    source::{Echo, Effect},
    writer::MAX_ATTEMPTS,
};

/// A child's place, and the declaration that covers it.
pub(crate) struct Child<'a> {
    pub(super) family: Family<'a>,
    pub(super) id: SourceId,
    pub(super) declared: &'a Declared,
    pub(super) key: ObjectKey,
}

/// Why one try at a child did not succeed.
pub(super) enum Setback {
    /// The cache may be behind.
    Refused(kube::Error),
    Failed(Failure),
}

impl From<kube::Error> for Setback {
    fn from(error: kube::Error) -> Self {
        Self::Refused(error)
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{child} is not ours: it is controlled by {controller}")]
pub(super) struct NotOurs {
    child: String,
    controller: String,
}

impl Child<'_> {
    pub(super) fn kind(&self) -> &Kind {
        self.declared.source.kind()
    }

    pub(super) fn slot(&self) -> Slot {
        (self.id, self.key.clone())
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.declared.source.endpoint
    }

    /// The field manager of its applies.
    pub(super) fn applier(&self) -> String {
        match self.declared.tie {
            Tie::Controlled => self.family.manager().into(),
            Tie::Shared | Tie::Unowned => self.family.holder().manager(self.family.manager()),
        }
    }

    pub(super) fn failed(&self, verb: &str, error: kube::Error) -> Failure {
        // The 404 for a missing object or namespace names that.
        let is_unserved = matches!(&error, kube::Error::Api(status)
            if status.code == 404 && status.details.as_ref().is_none_or(|details| details.name.is_empty()));
        if is_unserved && self.declared.source.scope.is_optional {
            let step = format!("{verb} {self}, whose kind is not installed");
            return step_failure(step, "KindUnavailable", error);
        }
        step_failure(format!("{verb} {self}"), "ChildFailed", error)
    }

    pub(super) fn not_ours(&self, controller: &str) -> Failure {
        Failure::from(NotOurs { child: self.to_string(), controller: controller.into() })
            .reason("ChildNotOwned")
    }

    /// Tries on the cached child and, while the server says that this is stale, on a fresh one.
    pub(super) async fn with_current<T, Attempt: Future<Output = Result<T, Setback>>>(
        &self,
        verb: &str,
        attempt: impl Fn(Option<Arc<RawObject>>) -> Attempt,
    ) -> Result<T, Failure> {
        let source = &self.declared.source;
        let mut current = source.get_for(&self.family.owner.key, &self.key).await?;
        if verb == "apply" && current.is_some() && source.scope.omissions.hide_content() {
            // Drift may be in what the cache lacks.
            current = Box::pin(source.fetch(&self.key)).await.map_err(|error| self.failed(verb, error))?;
        }
        let mut attempts = 1;
        loop {
            if let Some(other) =
                current.as_ref().filter(|it| !self.family.controls(it)).and_then(|it| it.controller.as_ref())
            {
                return Err(self.not_ours(&format!("{} {:?} with UID {}", other.kind, other.name, other.uid)));
            }
            let existed = current.is_some();
            match attempt(current).await {
                Ok(result) => return Ok(result),
                Err(Setback::Failed(failure)) => return Err(failure),
                Err(Setback::Refused(error)) => {
                    let stale = code_of(&error) == Some(409) || existed && code_of(&error) == Some(404);
                    if !stale || attempts == MAX_ATTEMPTS {
                        return Err(self.failed(verb, error));
                    }
                }
            }
            attempts += 1;
            current = source.fetch(&self.key).await.map_err(|error| self.failed(verb, error))?;
        }
    }

    pub(super) async fn write(
        &self,
        before: Option<&RawObject>,
        request: impl Future<Output = kube::Result<Reply>>,
    ) -> kube::Result<Reply> {
        let Family { env, owner, .. } = self.family;
        let reply = self.declared.source.write(&self.key, request).await?;
        env.report_pruned(owner, "FieldPruned", self.kind(), &reply.pruned);
        if before.is_none_or(|before| before.version != reply.object.version) {
            self.expect(&reply.object, Effect::Stored(reply.object.version.clone()));
        }
        Ok(reply)
    }

    /// Sends a merge patch that holds only if the child is still `current`.
    pub(super) async fn patch(
        &self,
        manager: &str,
        current: &RawObject,
        mut patch: Value,
    ) -> kube::Result<Arc<RawObject>> {
        patch["metadata"]["resourceVersion"] = current.version.as_str().into();
        let endpoint = self.endpoint().managed_by(manager);
        Ok(self.write(Some(current), endpoint.merge(&self.key, Part::Object, &patch)).await?.object)
    }

    /// Deletes the child if it is still `current`. Returns whether it is gone at once.
    pub(super) async fn delete(
        &self,
        current: &Arc<RawObject>,
        policy: &PropagationPolicy,
    ) -> kube::Result<bool> {
        let params = DeleteParams {
            propagation_policy: Some(policy.clone()),
            preconditions: Some(Preconditions {
                uid: Some(current.uid().to_owned()),
                resource_version: Some(current.version.as_str().to_owned()),
            }),
            ..Default::default()
        };
        let source = &self.declared.source;
        let lingering = source.guarded(&self.key, self.endpoint().delete(&self.key, &params)).await?;
        source.answered(current, lingering.as_ref());
        self.expect(
            current,
            lingering.as_ref().map_or(Effect::Deleted, |it| Effect::Stored(it.version.clone())),
        );
        Ok(lingering.is_none())
    }

    fn expect(&self, object: &RawObject, effect: Effect) {
        self.family.writes.lock().echoes.push(Echo { uid: object.uid().into(), effect });
    }
}

impl fmt::Display for Child<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind().name(), self.key)
    }
}

/// The server's answer, if that is a 422.
pub(super) fn as_invalid(error: &kube::Error) -> Option<&Status> {
    match error {
        kube::Error::Api(status) if status.code == 422 => Some(status),
        _ => None,
    }
}

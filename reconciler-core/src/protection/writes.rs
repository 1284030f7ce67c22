//! Puts the finalizer on a target, and takes it off.

use std::sync::Arc;

use serde_json::json;

use super::Protections;
use crate::{
    api::{ObjectKey, Part, RawObject, code_of},
    failures::{misuse, step_failure},
    outcome::Failure,
    source::{Echo, Effect, Source},
};

const REASON: &str = "ProtectionFailed";
/// While others keep changing the target.
const MAX_ATTEMPTS: usize = 5;

/// Has every target of `holder` that exists carry the finalizer. One that fails keeps no other from it.
pub(crate) async fn protect<'a>(
    protections: &Protections,
    source: impl Fn(usize) -> &'a Source,
    holder: &RawObject,
    echoes: &mut Vec<Echo>,
) -> Result<(), Failure> {
    let mut result = Ok(());
    for protection in &protections.all {
        for key in protection.keys(holder)? {
            let protected = protect_one(protections, source(protection.source), holder, &key).await;
            result = result.and(protected.map(|echo| echoes.extend(echo)));
        }
    }
    result
}

async fn protect_one(
    protections: &Protections,
    source: &Source,
    holder: &RawObject,
    key: &ObjectKey,
) -> Result<Option<Echo>, Failure> {
    let kind = source.kind().name();
    if !source.covers(key.namespace()) || source.kind().namespaced != key.namespace().is_some() {
        return Err(misuse(format!("{kind} {key} is outside the namespaces that `.protects(..)` declares")));
    }
    let cached = source.get_for(&holder.key, key).await?;
    if cached.is_none() && !source.scope.selects_all() {
        let found = source.endpoint.get(key).await;
        let found = found.map_err(|error| step_failure(format!("protect {kind} {key}"), REASON, error))?;
        if found.is_some() {
            let problem =
                format!("cannot protect {kind} {key}: the selectors of `.protects(..)` leave it out");
            return Err(Failure::from(problem).reason(REASON));
        }
    }
    let add = |target: &RawObject| {
        let is_needed = !protections.is_on(target) && !target.deleting && target.uid() != holder.uid();
        is_needed
            .then(|| target.finalizers().map(String::from).chain([protections.finalizer.clone()]).collect())
    };
    let stored = set_finalizers(source, cached.clone(), add).await;
    let stored = stored.map_err(|error| step_failure(format!("protect {kind} {key}"), REASON, error))?;
    let Some(target) = stored.filter(|target| target.uid() != holder.uid()) else { return Ok(None) };
    if !protections.is_on(&target) {
        let problem = format!("cannot protect {kind} {key}: it is already being deleted");
        // A pass follows when it is gone.
        return Err(Failure::from(problem).reason(REASON).permanent());
    }
    let is_new = cached.is_none_or(|cached| cached.version != target.version);
    Ok(is_new.then(|| Echo { uid: target.uid().into(), effect: Effect::Stored(target.version.clone()) }))
}

/// Fails with a conflict if `target` has changed since it was read: whoever decided to release it must look again.
pub(crate) async fn release(
    protections: &Protections,
    source: &Source,
    target: &Arc<RawObject>,
) -> kube::Result<()> {
    let others =
        Vec::from_iter(target.finalizers().filter(|name| *name != protections.finalizer).map(String::from));
    match patch(source, target, &others).await {
        Ok(reply) if target.deleting && others.is_empty() && reply.version == target.version => {
            source.answered(target, None);
        }
        Ok(_) => {}
        Err(error) if code_of(&error) == Some(404) && source.fetch(&target.key).await?.is_none() => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Stores the list that `decide` wants, on a fresh object after a conflict. Returns the object as it is then.
async fn set_finalizers(
    source: &Source,
    mut current: Option<Arc<RawObject>>,
    decide: impl Fn(&RawObject) -> Option<Vec<String>>,
) -> kube::Result<Option<Arc<RawObject>>> {
    let mut attempts = 1;
    while let Some((target, finalizers)) = current.as_ref().and_then(|it| Some((it, decide(it)?))) {
        current = match patch(source, target, &finalizers).await {
            Err(error) if matches!(code_of(&error), Some(404 | 409)) && attempts < MAX_ATTEMPTS => {
                source.fetch(&target.key).await?
            }
            result => return result.map(Some),
        };
        attempts += 1;
    }
    Ok(current)
}

async fn patch(source: &Source, target: &RawObject, finalizers: &[String]) -> kube::Result<Arc<RawObject>> {
    let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": target.version.as_str()}});
    Ok(source.write(&target.key, source.endpoint.merge(&target.key, Part::Object, &patch)).await?.object)
}

//! Objects that the hook's object controls.

mod desired;
mod name;
mod quantity;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::{
    ResourceExt,
    api::{DeleteParams, Preconditions, PropagationPolicy},
    core::SelectorExt,
};
use serde_json::{Value, json};

use self::desired::Receipt;
pub use self::name::child_name;
use super::{Context, reads::Use};
use crate::{
    api::{Kind, Object, ObjectKey, Part, RawObject, Reply, code_of},
    env::{Declared, SourceId},
    failures::{decode, misuse, step_failure},
    outcome::Failure,
    source::{Echo, Effect},
    writer::MAX_ATTEMPTS,
};

/// As a precondition this lets an apply create, but never update: no object has this version.
const NO_VERSION: &str = "1";

/// The receipts of one owner's children, kept from pass to pass.
pub(crate) type Applied = BTreeMap<(SourceId, ObjectKey), Receipt>;

/// What one pass did to its children.
#[derive(Default)]
pub(crate) struct ChildWrites {
    pub(crate) applied: Applied,
    pub(crate) echoes: Vec<Echo>,
    /// Applied or created in this pass, or found to need neither.
    wanted: BTreeSet<(SourceId, ObjectKey)>,
}

impl ChildWrites {
    /// Call only if the hook ran to its end.
    pub(crate) fn forget_unwanted(&mut self) {
        self.applied.retain(|child, _| self.wanted.contains(child));
    }
}

/// One child, and the declaration that covers it.
struct Child<'a> {
    id: SourceId,
    declared: &'a Declared,
    key: ObjectKey,
}

impl Child<'_> {
    fn kind(&self) -> &Kind {
        self.declared.source.kind()
    }

    fn slot(&self) -> (SourceId, ObjectKey) {
        (self.id, self.key.clone())
    }

    fn failed(&self, verb: &str, error: kube::Error) -> Failure {
        step_failure(format!("{verb} {} {}", self.kind().name(), self.key), "ChildFailed", error)
    }
}

/// How one try at a child ended, short of a failure that ends them all.
enum Attempt<T> {
    Done(T),
    /// The cache may be behind.
    Refused(kube::Error),
}

impl<K: Object> Context<K> {
    /// Makes `child` exist as given, by server-side apply, and returns it as the server has it.
    ///
    /// The child gets this object as its controller and, unless it names one, this object's namespace.
    /// Fields that it no longer sets are removed; those that others set stay. When the child is changed or
    /// deleted by anyone else, the hook runs again.
    ///
    /// No request is sent if nothing would change. Where only the server can tell, it is asked once: after
    /// someone else has changed more than metadata and status, and after a restart if it stores a value
    /// other than an amount of resources differently than it was given.
    ///
    /// # Errors
    ///
    /// If the controller does not declare that it [owns](crate::Controller::owns) `T`, if the child is
    /// outside that declaration, and if another object controls it. One that someone else made and nothing
    /// controls is refused too, unless the declaration says to [adopt](crate::Watch::adopt) it.
    pub async fn apply<T: Object>(&self, child: T) -> Result<T, Failure> {
        let (child, mut manifest) = self.wanted_child(&child)?;
        desired::note_fields(&mut manifest);
        let (child, manifest) = (&child, &manifest);
        let attempt = |current: Option<Arc<RawObject>>| async move {
            let receipt = self.children.lock().applied.get(&child.slot()).copied();
            if let Some(current) = &current
                && desired::is_applied(manifest, &current.to_value(), receipt)
            {
                return Ok(Attempt::Done(current.clone()));
            }
            if let Some(stray) = current.as_ref().filter(|current| current.controller.is_none()) {
                self.check_adoption(child, stray).await?;
            }
            // The preconditions keep a stale cache from making us take another owner's child.
            let mut guarded = manifest.clone();
            guarded["metadata"]["resourceVersion"] =
                current.as_ref().map_or(NO_VERSION, |c| c.version.as_str()).into();
            if let Some(current) = &current {
                guarded["metadata"]["uid"] = (*current.uid).into();
            }
            let request = child.declared.source.endpoint.apply(&child.key, &guarded);
            Ok(self.write_child(child, current.as_deref(), request).await)
        };
        let stored = self.with_current(child, "apply", attempt).await?;
        self.children.lock().applied.insert(child.slot(), Receipt::new(manifest, &stored.to_value()));
        decode(&stored)
    }

    /// Creates `child` as [`apply`](Self::apply) would, but never changes one that exists, and returns
    /// the one that the server has. It is for what must not rotate, such as a generated password.
    ///
    /// One that exists without a controller is returned and not adopted. One that is deleted, also by a
    /// [`prune`](Self::prune) in a pass that skips this call, is made anew from what you pass then.
    ///
    /// # Errors
    ///
    /// If `T` is not declared as owned, or if another object controls the child.
    pub async fn create_if_absent<T: Object>(&self, child: T) -> Result<T, Failure> {
        let (child, manifest) = &self.wanted_child(&child)?;
        let attempt = |current: Option<Arc<RawObject>>| async move {
            Ok(match current {
                Some(current) => Attempt::Done(current),
                None => {
                    self.write_child(child, None, child.declared.source.endpoint.create(&child.key, manifest))
                        .await
                }
            })
        };
        decode(&*self.with_current(child, "create", attempt).await?)
    }

    /// Deletes the child with the name and namespace of `child`. Sends nothing if it is gone or already
    /// being deleted.
    ///
    /// # Errors
    ///
    /// If this object does not control it.
    pub async fn delete<T: Object>(&self, child: &T, policy: PropagationPolicy) -> Result<(), Failure> {
        let key = self.child_key(child)?;
        for (id, declared) in self.declared(&Kind::of::<T>(), Use::Own, key.namespace())? {
            self.delete_child(&Child { id, declared, key: key.clone() }, &policy).await?;
        }
        Ok(())
    }

    /// The objects of kind `T` that this object controls, from the cache, in the order of their keys.
    pub async fn children<T: Object>(&self) -> Result<Vec<T>, Failure> {
        self.controlled(&Kind::of::<T>()).await?.values().map(|(_, object)| decode(object)).collect()
    }

    /// Deletes the children of kind `T` that this pass has neither applied nor created. Call it after
    /// those calls; nothing is ever pruned without it. Their own children go in the background.
    pub async fn prune<T: Object>(&self) -> Result<(), Failure> {
        let kind = Kind::of::<T>();
        let of_kind = |id: SourceId| self.env.declared[id].source.kind().is_same_as(&kind);
        let wanted: BTreeSet<_> = self
            .children
            .lock()
            .wanted
            .iter()
            .filter(|(id, _)| of_kind(*id))
            .map(|(_, key)| key.clone())
            .collect();
        for (key, (child, _)) in self.controlled(&kind).await? {
            if !wanted.contains(&key)
                && let Err(failure) = self.delete_child(&child, &PropagationPolicy::Background).await
                // It was ours only in the cache.
                && failure.downcast_ref::<NotOurs>().is_none()
            {
                return Err(failure);
            }
        }
        Ok(())
    }

    /// Takes this object's owner reference off every child that it controls, so that they outlive it.
    ///
    /// It is for `finalize_kind`. It comes too late for a deletion in the foreground, or of the namespace: those
    /// remove the children at once.
    pub async fn keep_children(&self) -> Result<(), Failure> {
        for (id, declared) in self.env.declared.iter().enumerate().filter(|(_, declared)| declared.owned) {
            for object in declared.source.controlled_by(&self.subject).await? {
                let child = &Child { id, declared, key: object.key.clone() };
                let attempt = |current: Option<Arc<RawObject>>| async move {
                    let Some(current) = current.filter(|current| self.controls(current)) else {
                        return Ok(Attempt::Done(None));
                    };
                    let metadata = current.metadata();
                    let owners = metadata["ownerReferences"].as_array().into_iter().flatten();
                    let others = Vec::from_iter(owners.filter(|owner| owner["uid"] != *self.subject.uid));
                    let patch = json!({"metadata": {"ownerReferences": others, "resourceVersion": current.version.as_str()}});
                    let request = declared.source.endpoint.merge(&child.key, Part::Object, &patch);
                    Ok(match self.write_child(child, Some(&current), request).await {
                        Attempt::Done(kept) => Attempt::Done(Some(kept)),
                        Attempt::Refused(error) => Attempt::Refused(error),
                    })
                };
                if self.with_current(child, "keep", attempt).await?.is_some() {
                    tracing::info!(child = %child.key, "left a {} to outlive its owner", child.kind().name());
                }
            }
        }
        Ok(())
    }

    async fn controlled(
        &self,
        kind: &Kind,
    ) -> Result<BTreeMap<ObjectKey, (Child<'_>, Arc<RawObject>)>, Failure> {
        let mut found = BTreeMap::new();
        for (id, declared) in self.declared(kind, Use::Own, self.subject.key.namespace())? {
            for object in declared.source.controlled_by(&self.subject).await? {
                found.insert(object.key.clone(), (Child { id, declared, key: object.key.clone() }, object));
            }
        }
        Ok(found)
    }

    async fn delete_child(&self, child: &Child<'_>, policy: &PropagationPolicy) -> Result<(), Failure> {
        let attempt = |current: Option<Arc<RawObject>>| async move {
            let Some(current) = current.filter(|current| !current.deleting) else {
                return Ok(Attempt::Done(()));
            };
            if !self.controls(&current) {
                return Err(not_ours(child, "no object"));
            }
            let params = DeleteParams {
                propagation_policy: Some(policy.clone()),
                preconditions: Some(Preconditions {
                    uid: Some(current.uid.to_string()),
                    resource_version: Some(current.version.as_str().to_owned()),
                }),
                ..Default::default()
            };
            let api = &child.declared.source;
            Ok(match api.guarded(&child.key, api.endpoint.delete(&child.key, &params)).await {
                Ok(lingering) => {
                    api.answered(&current, lingering.as_ref());
                    let effect =
                        lingering.map_or(Effect::Deleted, |object| Effect::Stored(object.version.clone()));
                    self.children.lock().echoes.push(Echo { uid: current.uid.clone(), effect });
                    Attempt::Done(())
                }
                Err(error) => Attempt::Refused(error),
            })
        };
        self.with_current(child, "delete", attempt).await
    }

    async fn check_adoption(&self, child: &Child<'_>, stray: &RawObject) -> Result<(), Failure> {
        if !child.declared.adopts && !desired::was_applied(stray) {
            return Err(not_ours(child, "no object; delete it, or declare the kind with `Watch::adopt`"));
        }
        // A deletion that orphans children may show in their watch before it does in the owner's. Adopting
        // one back would have it collected with the owner.
        let owner =
            self.env.primary.refetch(&self.subject).await.map_err(|error| child.failed("adopt", error))?;
        if owner.is_some_and(|owner| !owner.deleting) {
            return Ok(());
        }
        let (kind, key) = (child.kind().name(), &child.key);
        Err(Failure::waiting(
            "ChildNotOwned",
            format!("an object that is being deleted cannot adopt {kind} {key}"),
        ))
    }

    /// Tries on the cached child and, while the server says that this is stale, on a fresh one.
    async fn with_current<T, Attempting: Future<Output = Result<Attempt<T>, Failure>>>(
        &self,
        child: &Child<'_>,
        verb: &str,
        attempt: impl Fn(Option<Arc<RawObject>>) -> Attempting,
    ) -> Result<T, Failure> {
        let mut current = child.declared.source.get_for(&self.subject.key, &child.key).await?;
        let mut attempts = 1;
        loop {
            if let Some(other) =
                current.as_ref().filter(|c| !self.controls(c)).and_then(|c| c.controller.as_ref())
            {
                return Err(not_ours(
                    child,
                    &format!("{} {:?} with UID {}", other.kind, other.name, other.uid),
                ));
            }
            let existed = current.is_some();
            match attempt(current).await? {
                Attempt::Done(result) => return Ok(result),
                Attempt::Refused(error) => {
                    let stale = code_of(&error) == Some(409) || existed && code_of(&error) == Some(404);
                    if !stale || attempts == MAX_ATTEMPTS {
                        return Err(child.failed(verb, error));
                    }
                }
            }
            attempts += 1;
            current =
                child.declared.source.fetch(&child.key).await.map_err(|error| child.failed(verb, error))?;
        }
    }

    async fn write_child(
        &self,
        child: &Child<'_>,
        before: Option<&RawObject>,
        request: impl Future<Output = kube::Result<Reply>>,
    ) -> Attempt<Arc<RawObject>> {
        match child.declared.source.write(&child.key, request).await {
            Ok(Reply { object, pruned }) => {
                self.env.report_pruned(&self.subject, "FieldPruned", child.kind(), &pruned);
                if before.is_none_or(|before| before.version != object.version) {
                    let echo =
                        Echo { uid: object.uid.clone(), effect: Effect::Stored(object.version.clone()) };
                    self.children.lock().echoes.push(echo);
                }
                Attempt::Done(object)
            }
            Err(error) => Attempt::Refused(error),
        }
    }

    fn wanted_child<T: Object>(&self, given: &T) -> Result<(Child<'_>, Value), Failure> {
        let (kind, key) = (Kind::of::<T>(), self.child_key(given)?);
        let mut declared = self.declared(&kind, Use::Own, key.namespace())?.into_iter();
        let Some((id, declared)) = declared.find(|(_, it)| it.source.scope.labels.matches(given.labels()))
        else {
            let name = kind.name();
            return Err(misuse(format!(
                "{name} {key} lacks the labels that `.owns(..)` selects, so no watch would see it"
            )));
        };
        let given = serde_json::to_value(given)?;
        if kind.metadata_only || !given["metadata"].is_object() {
            return Err(misuse(format!("{} {key} must be a whole object to be written", kind.name())));
        }
        let manifest = desired::manifest(given, &kind, &key, self.env.kind(), &self.subject);
        let child = Child { id, declared, key };
        self.children.lock().wanted.insert(child.slot());
        Ok((child, manifest))
    }

    fn child_key<T: Object>(&self, child: &T) -> Result<ObjectKey, Failure> {
        let (kind, meta, ours) = (Kind::of::<T>(), child.meta(), self.subject.key.namespace());
        let invalid =
            |problem: &str| misuse(format!("the child {} {:?} {problem}", kind.name(), child.name_any()));
        let name =
            meta.name.as_deref().filter(|name| !name.is_empty()).ok_or_else(|| invalid("needs a name"))?;
        let namespace = meta.namespace.as_deref().or(ours).filter(|_| kind.namespaced);
        if kind.namespaced {
            let namespace = namespace.ok_or_else(|| invalid("needs a namespace, as its owner has none"))?;
            crate::api::names::check_namespace(namespace)
                .map_err(|problem| invalid(&format!("is misplaced: {problem}")))?;
        }
        if ours.is_some() && namespace != ours {
            return Err(invalid(
                "must be in its owner's namespace: Kubernetes allows no owner reference out of one",
            ));
        }
        Ok(ObjectKey::new(namespace, name))
    }

    fn controls(&self, object: &RawObject) -> bool {
        // Anyone can write our UID into an object in a namespace of their own.
        self.subject.key.namespace().is_none_or(|ours| object.key.namespace() == Some(ours))
            && object.controller.as_ref().is_some_and(|owner| *owner.uid == *self.subject.uid)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{child} is not ours: it is controlled by {controller}")]
struct NotOurs {
    child: String,
    controller: String,
}

fn not_ours(child: &Child<'_>, controller: &str) -> Failure {
    let child = format!("{} {}", child.kind().name(), child.key);
    Failure::from(NotOurs { child, controller: controller.to_owned() }).reason("ChildNotOwned")
}

//! Create and replace: the rules that every write ends in, patches included.

use std::sync::Arc;

use http::{Method, StatusCode};
use serde_json::Value;

use super::{
    admission,
    catalog::{CRDS, Kind, NAMESPACES},
    fields::Shape,
    managers::{Managers, Writer},
    names,
    object::{Object, equal_except},
    refusal::{Cause, Refusal, Result},
    reply::Reply,
    request::Call,
    server::{Part, Server, Target},
    store::{Key, Stored},
    validation::validate,
};

/// An object as a request would have it, before the server's rules.
pub(super) struct Draft {
    pub(super) value: Value,
    pub(super) managers: Managers,
}

impl Server {
    pub(super) fn post(&mut self, target: &Target, call: &Call, warnings: &mut Vec<String>) -> Result<Reply> {
        let mut value = admission::receive(target, call, warnings)?;
        value.meta_mut().unset("deletionTimestamp");
        value.meta_mut().unset("deletionGracePeriodSeconds");
        let draft = self.draft(target, call, None, value);
        self.create(target, call, draft, warnings)
    }

    pub(super) fn put(&mut self, target: &Target, call: &Call, warnings: &mut Vec<String>) -> Result<Reply> {
        let value = admission::receive(target, call, warnings)?;
        let old = self.store.get(&target.key());
        if old.is_none() && !(target.part == Part::Main && target.kind.creates_on_replace()) {
            return Err(target.not_found());
        }
        let uid = old.as_ref().map_or("", |old| old.value.uid());
        if !value.uid().is_empty() && value.uid() != uid {
            let why = format_args!(
                "Precondition failed: UID in precondition: {}, UID in object meta: {uid}",
                value.uid()
            );
            return Err(Refusal::conflict(&target.kind, target.name, why));
        }
        let draft = self.draft(target, call, old.as_deref(), value);
        match old {
            Some(old) => self.update(target, call, &old, draft, warnings),
            None => self.create(target, call, draft, warnings),
        }
    }

    /// Makes the sender of `call`, which is no apply, the owner of what it changes.
    pub(super) fn draft(
        &self,
        target: &Target,
        call: &Call,
        old: Option<&Stored>,
        mut value: Value,
    ) -> Draft {
        let given = value.meta_mut().unset("managedFields").filter(|_| target.part == Part::Main);
        let given = given.as_ref().and_then(Managers::parse);
        let mut managers = given.or_else(|| old.map(|old| old.managers.clone())).unwrap_or_default();
        // A real server that cannot divide an object into fields forgets their owners. Usually it then refuses the
        // object, but not if the flaw is in the part that this write ignores.
        let ignored = if target.part == Part::Main { "status" } else { "spec" };
        let is_foreign = old.is_some()
            && (value["apiVersion"] != target.kind.api_version || value["kind"] != target.kind.name);
        if is_foreign || Shape::Declared(&target.kind.schema).field(ignored).is_flawed(&value[ignored]) {
            return Draft { value, managers: Managers::default() };
        }
        // An object that has lost its managers is not tracked again until the next apply.
        if old.is_none() || !managers.is_empty() {
            let writer =
                Writer { name: call.manager(), kind: &target.kind, part: target.part, now: self.now() };
            managers.record_update(&writer, old.map(|old| &old.value), &value);
        }
        Draft { value, managers }
    }

    pub(super) fn create(
        &mut self,
        target: &Target,
        call: &Call,
        draft: Draft,
        warnings: &mut Vec<String>,
    ) -> Result<Reply> {
        let (Draft { mut value, managers }, kind, dry_run) = (draft, &target.kind, call.is_dry_run());
        self.check_room(target, value.name())?;
        let meta = value.meta_mut();
        for field in ["uid", "creationTimestamp", "selfLink"] {
            meta.unset(field);
        }
        if meta.text("name").is_empty() && !meta.text("generateName").is_empty() {
            let name = names::generate(meta.text("generateName"), self.next_serial());
            meta.set("name", name);
        }
        if kind.has_generation {
            meta.set("generation", 1);
        }
        if kind.has_status {
            value.unset("status");
        }
        self.identify(&mut value);
        admission::complete(&kind.resource, &mut value);
        validate(kind, &value, None, warnings)?;
        if call.method == Method::POST
            && version_of(&value).is_ok_and(|version| version.is_some())
            && !dry_run
        {
            return Err(Refusal::unclassified("resourceVersion should not be set on objects to be created"));
        }
        let key = Key::new(&kind.resource, target.namespace, value.name());
        if let Some(existing) = self.store.get(&key) {
            return Err(Refusal::already_exists(kind, value.name(), existing.value.is_deleting()));
        }
        let created = self.commit(kind, Stored::new(key, value, managers), dry_run)?;
        Ok(Reply::json(StatusCode::CREATED, target.view(call).show(&created)))
    }

    /// Refuses a new object whose namespace or CRD is missing or on its way out.
    fn check_room(&self, target: &Target, name: &str) -> Result<()> {
        let Target { kind, namespace, .. } = target;
        if self.store.get(&Key::new(CRDS, "", &kind.resource)).is_some_and(|crd| crd.value.is_deleting()) {
            let why = "create not allowed while custom resource definition is terminating";
            return Err(Refusal::forbidden(kind, name, why));
        }
        if namespace.is_empty() {
            return Ok(());
        }
        match self.store.get(&Key::new(NAMESPACES, "", namespace)) {
            None => Err(Refusal::not_found(&*self.catalog.find("", "v1", NAMESPACES)?, namespace)),
            Some(found) if found.value.is_deleting() => {
                let why = format_args!(
                    "unable to create new content in namespace {namespace} because it is being terminated"
                );
                let message = format_args!("namespace {namespace} is being terminated");
                let cause = Cause::new("NamespaceTerminating", "metadata.namespace", message);
                Err(Refusal::forbidden(kind, name, why).because(&[cause]))
            }
            Some(_) => Ok(()),
        }
    }

    pub(super) fn update(
        &mut self,
        target: &Target,
        call: &Call,
        old: &Arc<Stored>,
        draft: Draft,
        warnings: &mut Vec<String>,
    ) -> Result<Reply> {
        let (kind, dry_run) = (&target.kind, call.is_dry_run());
        check_version(target, &old.value, &draft.value)?;
        let mut value = match target.part {
            Part::Main => next_main(kind, &old.value, draft.value),
            Part::Status => next_status(kind, &old.value, draft.value),
        };
        admission::complete(&kind.resource, &mut value);
        validate(kind, &value, Some(&old.value), warnings)?;

        let new = Stored::new(old.key.clone(), value, draft.managers);
        let shown = if self.is_released(&new) {
            // Nothing of this write is stored: watchers see the old object go.
            if !dry_run {
                self.store.remove(&old.key);
            }
            Arc::new(new)
        } else if new.value == old.value && new.managers.same_ownership(&old.managers) {
            Arc::clone(old)
        } else {
            self.commit(kind, new, dry_run)?
        };
        Ok(Reply::json(StatusCode::OK, target.view(call).show(&shown)))
    }

    fn commit(&mut self, kind: &Kind, object: Stored, dry_run: bool) -> Result<Arc<Stored>> {
        if dry_run {
            if kind.resource == CRDS {
                self.catalog.versions_of(kind, &object.value)?;
            }
            return Ok(Arc::new(object));
        }
        self.catalog.learn(kind, &object.value)?;
        Ok(self.store.put(object))
    }
}

fn version_of(object: &Value) -> Result<Option<u64>> {
    match object.meta().text("resourceVersion") {
        "" => Ok(None),
        text => (text.parse().map(|version| Some(version).filter(|&version| version > 0)))
            .map_err(|_| Refusal::unclassified(format_args!("invalid resourceVersion {text:?}"))),
    }
}

fn check_version(target: &Target, old: &Value, new: &Value) -> Result<()> {
    match version_of(new)? {
        None if target.kind.requires_version() => {
            let cause = Cause::invalid("metadata.resourceVersion", 0, "must be specified for an update");
            Refusal::unless_valid(&target.kind, new, &[cause])
        }
        Some(version) if Some(version) != version_of(old)? => {
            let why =
                "the object has been modified; please apply your changes to the latest version and try again";
            Err(Refusal::conflict(&target.kind, target.name, why))
        }
        _ => Ok(()),
    }
}

/// `new` with everything put back that a write to the main resource cannot change.
fn next_main(kind: &Kind, old: &Value, mut new: Value) -> Value {
    if new["apiVersion"] == kind.api_version {
        new.copy_from(old, "apiVersion");
    }
    if kind.has_status {
        new.copy_from(old, "status");
    }
    let meta = new.meta_mut();
    meta.unset("selfLink");
    for field in ["resourceVersion", "generation", "creationTimestamp"] {
        meta.copy_from(old.meta(), field);
    }
    if old.is_deleting() {
        meta.copy_from(old.meta(), "deletionTimestamp");
    }
    for field in ["uid", "deletionGracePeriodSeconds"] {
        if meta.get(field).is_none() {
            meta.copy_from(old.meta(), field);
        }
    }
    // A Deployment's annotations are copied to its ReplicaSets, so they count as its spec.
    let annotated =
        kind.resource == "deployments.apps" && new.meta()["annotations"] != old.meta()["annotations"];
    if kind.has_generation && (annotated || !equal_except(old, &new, &["metadata", "kind"])) {
        new.bump_generation();
    }
    new
}

/// `old` with the status of `new`.
fn next_status(kind: &Kind, old: &Value, mut new: Value) -> Value {
    let mut next = old.clone();
    match new.unset("status") {
        Some(status) => next.set("status", status),
        None => drop(next.unset("status")),
    }
    // Validation then refuses another UID. On a custom resource nothing does.
    if kind.is_builtin() && !new.uid().is_empty() {
        next.meta_mut().copy_from(new.meta(), "uid");
    }
    next
}

//! Makes a child once, and from then on keeps only its bond right.

use std::sync::Arc;

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{
    bond::references,
    child::{Child, Setback},
    family::Family,
    hold::Bond,
    manifest::CREATED_ANNOTATION,
    name::generated_name,
};
use crate::{
    api::{RawObject, code_of},
    env::Tie,
    outcome::Failure,
};

impl Family<'_> {
    /// The name of the child for `purpose`. Only one object can have it, whatever a cache or a process has missed.
    ///
    /// It rests on the owner's name rather than its UID, which a restore from a backup changes.
    pub(crate) fn name_for(self, purpose: &str, child: &ObjectMeta) -> String {
        let given = [&child.generate_name, &child.name].into_iter().flatten().find(|it| !it.is_empty());
        let prefix = given.cloned().unwrap_or_else(|| format!("{}-", self.owner.key.name()));
        let identity = json!([self.env.kind().to_string(), self.owner.key.to_string(), prefix, purpose]);
        generated_name(&prefix, &identity.to_string())
    }
}

impl Child<'_> {
    /// Returns the child as the server has it.
    pub(crate) async fn create_if_absent(&self, given: &Value) -> Result<Arc<RawObject>, Failure> {
        let attempt = |current: Option<Arc<RawObject>>| async move {
            if let Some(current) = current {
                return self.keep_bond(current).await;
            }
            let manifest = self.manifest_to_create(given, self.fresh_bond());
            Ok(self.write(None, self.endpoint().create(&self.key, &manifest)).await?.object)
        };
        Ok(self.declared.source.scope.trim(self.with_current("create", attempt).await?))
    }

    async fn keep_bond(&self, current: Arc<RawObject>) -> Result<Arc<RawObject>, Setback> {
        let family = self.family;
        if family.controls(&current) || current.deleting {
            return Ok(current);
        }
        // Released versions left no annotation on what they created.
        let has_our_content =
            || current.managers().iter().any(|it| it.has_content && it.name == family.manager());
        let is_ours = match (self.declared.tie, current.annotations().get(CREATED_ANNOTATION)) {
            (Tie::Controlled, Some(signature)) => *signature == family.signature(),
            (Tie::Controlled, None) => has_our_content(),
            (Tie::Shared | Tie::Unowned, _) => self.is_familiar(&current),
        };
        if !is_ours {
            return Ok(current);
        }
        let bond = match self.bond_with(&current, true).await? {
            None | Some(Bond::Kept) => return Ok(current),
            Some(bond) => bond,
        };
        if family.hold_on(&current).is_some_and(|hold| hold.bond == bond)
            && family.is_referenced_by(&current) == (bond == Bond::Reference)
        {
            return Ok(current);
        }
        let departed = family.others_on(&current).await?.departed;
        let mut annotations =
            Value::from_iter(departed.iter().map(|holder| (holder.annotation(), Value::Null)));
        annotations[family.holder().annotation()] = self.hold(bond).map(|(_, hold)| hold.text()).into();
        let references = family.references(references(&current), bond);
        let patch = json!({"metadata": {"annotations": annotations, "ownerReferences": references}});
        let stored = match self.patch(family.manager(), &current, patch).await {
            // A role that was written by hand may allow no more than the create.
            Err(error) if code_of(&error) == Some(403) => {
                let kind = self.kind();
                family
                    .env
                    .log_once(&format!("cannot bind a child to its owner again: grant patch on {kind}"));
                return Ok(current);
            }
            stored => stored?,
        };
        tracing::info!("bound {self} to its owner");
        Ok(stored)
    }
}

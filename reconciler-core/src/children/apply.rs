//! Makes a child as its manifest says, with no request if it is so already.

use std::sync::Arc;

use kube::core::Status;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    child::{Child, Setback, as_invalid},
    drift::{Receipt, is_applied},
    hold::{Hold, Holder},
    repair::{repair, was_nulled},
    rivals::name_rivals,
};
use crate::{
    api::{RawObject, Reply},
    outcome::Failure,
};

/// As a precondition this lets an apply create, but never update: no object has this version.
const NO_VERSION: &str = "1";

impl Child<'_> {
    /// Returns the child as the server has it.
    pub(crate) async fn apply(&self, given: &Value) -> Result<Arc<RawObject>, Failure> {
        let child = self.with_current("apply", |current| self.try_apply(given, current)).await?;
        Ok(self.declared.source.scope.trim(child))
    }

    async fn try_apply(
        &self,
        given: &Value,
        current: Option<Arc<RawObject>>,
    ) -> Result<Arc<RawObject>, Setback> {
        let Some(current) = current else {
            let manifest = self.manifest_to_apply(given, self.fresh_bond());
            let receipt = self.family.writes.lock().applied.receipts.get(&self.slot()).copied();
            let is_repair = receipt.is_some_and(|it| it.is_for(&manifest));
            let dispute = if is_repair { self.dispute()? } else { None };
            let stored = self.send_apply(&manifest, None, true).await?.object;
            if is_repair {
                self.count_repair(dispute.as_ref(), "someone who deletes it");
            }
            self.remember(Receipt::new(&manifest, &stored.to_value(), false));
            return Ok(stored);
        };
        let bond = self.bond_with(&current, self.is_familiar(&current)).await?.ok_or_else(|| {
            Failure::waiting("ChildNotOwned", format!("an object that is being deleted cannot adopt {self}"))
        })?;
        let (manifest, value) = (self.manifest_to_apply(given, bond), current.to_value());
        let others = self.family.others_on(&current).await?;
        self.suggest_former_managers(&current);

        let receipt = self.family.writes.lock().applied.receipts.get(&self.slot()).copied();
        let is_refused = receipt.is_some_and(|receipt| receipt.is_takeover_refused);
        // Only after an apply is it sure that we own all that we want.
        let owes_takeover = !is_refused && !self.former_managers(&current, &others.departed).is_empty();
        let applier = self.applier();
        let ours = current.managers().iter().find(|manager| manager.applies && manager.name == applier);
        let our_fields = ours.and_then(|ours| ours.contested_fields.as_deref());
        if !owes_takeover && is_applied(&manifest, &value, receipt, our_fields) {
            self.remember(Receipt::new(&manifest, &value, is_refused));
            return Ok(current);
        }

        // An owner that has nothing new to say does not overrule another, or the two would never rest.
        let is_repair = receipt.is_some_and(|it| it.is_for(&manifest));
        let rivals = is_repair.then_some(&others.present[..]);
        // Boxed, as this is rare and the size of a pass's future shows in its CPU time.
        Box::pin(self.update(&manifest, &current, rivals, &others.departed)).await
    }

    /// `rivals` are given if the manifest is the one that was applied before, so that this is a repair.
    async fn update(
        &self,
        manifest: &Value,
        current: &Arc<RawObject>,
        rivals: Option<&[(Holder, Hold)]>,
        departed: &[Holder],
    ) -> Result<Arc<RawObject>, Setback> {
        let dispute = if rivals.is_some() { self.dispute()? } else { None };
        // Only an apply without force makes the server say who holds which field.
        let asks_first = rivals.is_some_and(|rivals| !rivals.is_empty())
            || dispute.as_ref().is_some_and(|dispute| dispute.is_heated(Instant::now()));
        let mut sent = self.send_apply(manifest, Some(current), !asks_first).await;
        let mut rival = None;
        if let Err(kube::Error::Api(refusal)) = &sent
            && conflicts(refusal).next().is_some()
        {
            self.give_way(refusal, rivals.unwrap_or_default())?;
            rival = Some(name_rivals(conflicts(refusal)));
            sent = self.send_apply(manifest, Some(current), true).await;
        }
        if rivals.is_some() && sent.as_ref().is_ok_and(|reply| reply.object.version != current.version) {
            let rival = rival.unwrap_or_else(|| self.suspect_rivals(current));
            self.count_repair(dispute.as_ref(), &rival);
        }
        let mut reply = match sent {
            Ok(reply) => reply,
            Err(error) => self.overcome(error, manifest, current).await?,
        };
        if !self.kind().is_built_in() && was_nulled(manifest, reply.object.to_value()) {
            reply = self.send_apply(manifest, Some(&reply.object), true).await?;
        }
        let taken_over = self.take_over(&reply, departed).await?;
        let is_refused = taken_over.is_none();
        let stored = taken_over.unwrap_or(reply.object);
        self.remember(Receipt::new(manifest, &stored.to_value(), is_refused));
        Ok(stored)
    }

    /// Gets `manifest` stored in spite of `error`, where that is known to be safe.
    async fn overcome(
        &self,
        error: kube::Error,
        manifest: &Value,
        current: &Arc<RawObject>,
    ) -> Result<Reply, Setback> {
        let Some(refusal) = as_invalid(&error) else { return Err(error.into()) };
        if let Some(patch) = repair(refusal, manifest, &current.to_value()) {
            match self.patch(&self.repairer(), current, patch).await {
                Ok(repaired) => {
                    tracing::info!(
                        cause = refusal.message,
                        "replaced the part of {self} that blocked an apply"
                    );
                    return Ok(self.send_apply(manifest, Some(&repaired), true).await?);
                }
                // The manifest itself is wrong, which the first refusal says in its terms.
                Err(second) if as_invalid(&second).is_some() => {}
                Err(second) => return Err(second.into()),
            }
        } else if self.make_room(refusal, manifest, current).await? {
            return Ok(self.send_apply(manifest, None, true).await?);
        }
        Err(error.into())
    }

    /// Fails if one of `rivals` has set a field to another value than ours.
    fn give_way(&self, refusal: &Status, rivals: &[(Holder, Hold)]) -> Result<(), Failure> {
        for (message, field) in conflicts(refusal) {
            if let Some((_, rival)) = rivals.iter().find(|(holder, _)| holder.is_named_in(message)) {
                let (kind, key) = (&rival.kind, rival.key());
                let problem = format!("{kind} {key} shares {self}, and wants another value for {field}");
                return Err(Failure::from(problem).reason("ChildContested"));
            }
        }
        Ok(())
    }

    async fn send_apply(
        &self,
        manifest: &Value,
        current: Option<&RawObject>,
        force: bool,
    ) -> kube::Result<Reply> {
        self.send_apply_as(&self.applier(), manifest.clone(), current, force).await
    }

    pub(super) async fn send_apply_as(
        &self,
        manager: &str,
        mut manifest: Value,
        current: Option<&RawObject>,
        force: bool,
    ) -> kube::Result<Reply> {
        // The preconditions keep a stale cache from making us take another owner's child.
        manifest["metadata"]["resourceVersion"] = current.map_or(NO_VERSION, |it| it.version.as_str()).into();
        if let Some(current) = current {
            manifest["metadata"]["uid"] = (*current.uid).into();
        }
        let endpoint = self.endpoint().managed_by(manager);
        self.write(current, endpoint.apply(&self.key, &manifest, force)).await
    }

    fn remember(&self, receipt: Receipt) {
        self.family.writes.lock().applied.receipts.insert(self.slot(), receipt);
    }
}

/// The message and the field of each conflict with another field manager.
fn conflicts(refusal: &Status) -> impl Iterator<Item = (&str, &str)> {
    let causes = refusal.details.iter().flat_map(|details| &details.causes);
    causes
        .filter(|cause| cause.reason == "FieldManagerConflict")
        .map(|cause| (&*cause.message, &*cause.field))
}

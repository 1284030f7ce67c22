//! Where a request meets admission and conversion.

use std::{borrow::Cow, collections::BTreeMap};

use http::{Method, StatusCode};
use kube::core::SelectorExt;
use serde::Deserialize;
use serde_json::Value;

use super::state::{Server, Target};
use crate::{
    admission::{Classes, Decision, Hook, Role, Verdict},
    source::Namespaces,
    testing::cluster::{
        kinds::{
            kind::{CRDS, Kind, NAMESPACES, Part, split_api_version},
            webhooks::{Conversion, DOWN, unreachable},
        },
        merge::managers::Managers,
        protocol::{
            object::{Object, entries},
            refusal::{Refusal, Result},
            request::Call,
        },
        rules::admission,
        schema::conform::Nulls,
        storage::stored::Key,
    },
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Mutating,
    Validating,
}

impl Server {
    /// Asks the webhooks of one phase, as far as the rules and conditions of their registration would.
    pub(crate) fn admit(
        &self,
        target: &Target,
        phase: Phase,
        new: &mut Value,
        old: Option<&Value>,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let (kind, webhooks) = (&*target.kind, &self.catalog.webhooks);
        for hook in webhooks.hooks(&kind.resource) {
            let is_optional = matches!(hook.role, Role::Finalizer(_));
            let is_asked = target.part == Part::Main
                && (hook.role == Role::Validation) == (phase == Phase::Validating)
                && old.is_none_or(|old| !is_optional && content(old) != content(new))
                && self.selects(&hook, target.namespace)
                && selects_either(&hook, new, old);
            match (is_asked, webhooks.are_down()) {
                (true, true) if !is_optional => return Err(unreachable(&hook)),
                (true, false) => {}
                _ => continue,
            }
            let theirs = |object| in_version(kind, object, &hook.kind.resource.api_version);
            let Verdict { decision, warnings: more } =
                (hook.judge)(&*theirs(new)?, old.map(theirs).transpose()?.as_deref());
            warnings.extend(more);
            if let Some(status) = decision.refusal(&hook.kind, new.name()) {
                let message = format_args!(
                    "admission webhook {:?} denied the request: {}",
                    hook.name(),
                    status.text("message")
                );
                let refusal = match decision {
                    Decision::Refuse(_) => Refusal::unprocessable(message),
                    _ => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", message),
                };
                return Err(refusal.about(status["details"].clone()));
            }
            if let Decision::Change(changed) = decision {
                *new = in_version(kind, &changed, &kind.api_version)?.into_owned();
                admission::normalize(kind, new, Nulls::Prune).map_err(Refusal::unclassified)?;
            }
        }
        Ok(())
    }

    fn selects(&self, hook: &Hook, namespace: &str) -> bool {
        let has_labels = |selector| {
            let stored = self.store.get(&Key::new(NAMESPACES, "", namespace));
            let labels = stored.and_then(|it| BTreeMap::deserialize(&it.value.meta()["labels"]).ok());
            SelectorExt::matches(selector, &labels.unwrap_or_default())
        };
        match &hook.namespaces {
            Namespaces::Only(names) => names.contains(namespace),
            Namespaces::All => hook.namespace_labels.as_ref().is_none_or(has_labels),
        }
    }

    /// Fails if an object that the request reads cannot be converted, so that reading it later need not.
    pub(crate) fn check_conversion(&self, target: &Target, call: &Call) -> Result<()> {
        let kind = &target.kind;
        let Some(conversion) = kind.conversion.as_ref().filter(|_| call.method != Method::POST) else {
            return Ok(());
        };
        let check = |object: &Value| in_version(kind, object, &kind.api_version).map(drop);
        if target.name.is_empty() {
            self.store
                .under(&Key::prefix(&conversion.resource, target.namespace))
                .try_for_each(|it| check(&it.value))
        } else {
            self.store.get(&target.key()).map_or(Ok(()), |it| check(&it.value))
        }
    }

    /// Moves the paths of those who manage an object in another version to where `kind` has them.
    pub(crate) fn managers_as(&self, kind: &Kind, managers: &mut Managers) -> Result<()> {
        let others = managers.versions_other_than(&kind.api_version);
        let Some(crd) = others.first().and_then(|_| self.store.get(&Key::new(CRDS, "", &kind.resource)))
        else {
            return Ok(());
        };
        for other in others {
            let is_known = crd.value["spec"]
                .items("versions")
                .iter()
                .any(|it| it["name"] == split_api_version(&other).1);
            if !is_known {
                return Err(Refusal::unclassified(format_args!(
                    "request to convert CR to an invalid group/version: {other}"
                )));
            }
            if kind.conversion.is_some() && self.catalog.webhooks.are_down() {
                return Err(Refusal::unclassified(format_args!(
                    "failed to convert to {other}: conversion webhook failed: {DOWN}"
                )));
            }
        }
        move_managers(kind, managers, false);
        Ok(())
    }
}

/// Undoes [`Server::managers_as`], and converts `value` to the version that is stored.
pub(crate) fn to_storage(kind: &Kind, value: &mut Value, managers: &mut Managers) -> Result<()> {
    if let Some(conversion) = &kind.conversion {
        *value = conversion.convert(value, &conversion.storage)?;
        move_managers(kind, managers, true);
    }
    Ok(())
}

fn move_managers(kind: &Kind, managers: &mut Managers, is_back: bool) {
    let Some(Ok(versions)) = kind.conversion.as_ref().map(Conversion::versions) else { return };
    managers.edit_other_than(&kind.api_version, |theirs, fields| {
        let route = if is_back {
            versions.route(&kind.api_version, theirs)
        } else {
            versions.route(theirs, &kind.api_version)
        };
        route.into_iter().flatten().for_each(|leg| leg.move_managed(fields));
    });
}

fn in_version<'a>(kind: &Kind, object: &'a Value, api_version: &str) -> Result<Cow<'a, Value>> {
    if object["apiVersion"] == api_version {
        return Ok(Cow::Borrowed(object));
    }
    let Some(conversion) = &kind.conversion else {
        let mut renamed = object.clone();
        renamed.set("apiVersion", api_version);
        return Ok(Cow::Owned(renamed));
    };
    conversion.convert(object, api_version).map(Cow::Owned)
}

fn selects_either(hook: &Hook, new: &Value, old: Option<&Value>) -> bool {
    let either = |holds: &dyn Fn(&Value) -> bool| old.into_iter().chain([new]).any(|it| holds(it.meta()));
    let has_labels = |selector| {
        either(&|meta| {
            SelectorExt::matches(selector, &BTreeMap::deserialize(&meta["labels"]).unwrap_or_default())
        })
    };
    let has_class = |Classes { annotation, values }: &Classes| {
        either(&|meta| meta["annotations"][annotation].as_str().is_some_and(|class| values.contains(class)))
    };
    hook.labels.as_ref().is_none_or(has_labels) && hook.classes.as_ref().is_none_or(has_class)
}

fn content(object: &Value) -> BTreeMap<&String, &Value> {
    entries(object).filter(|(name, _)| !["metadata", "status"].contains(&name.as_str())).collect()
}

//! One admission webhook: which writes it is asked about, and under what name.

use std::collections::BTreeSet;

use kube::core::Selector;

use super::judges::Judge;
use crate::{api::Kind, source::Namespaces};

#[derive(Clone)]
pub(crate) struct Hook {
    pub(crate) kind: Kind,
    pub(crate) role: Role,
    pub(crate) namespaces: Namespaces,
    pub(crate) namespace_labels: Option<Selector>,
    /// With `classes`: what an object has before or after the write. Others may be another installation's.
    pub(crate) labels: Option<Selector>,
    pub(crate) classes: Option<Classes>,
    pub(crate) judge: Judge,
}

#[derive(Clone)]
pub(crate) struct Classes {
    pub(crate) annotation: &'static str,
    pub(crate) values: BTreeSet<String>,
}

/// In the order in which they are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Defaults,
    /// Of the controller at this position. It is asked only about new objects, and may be down.
    Finalizer(usize),
    Validation,
}

impl Hook {
    fn word(&self) -> String {
        match self.role {
            Role::Defaults => "mutate".into(),
            Role::Finalizer(controller) => format!("mutate-finalizer{controller}"),
            Role::Validation => "validate".into(),
        }
    }

    /// As a refusal quotes it.
    pub(crate) fn name(&self) -> String {
        format!("{}.{}.{}", self.word(), self.kind.resource.version, self.kind)
    }

    /// As kubebuilder spells it, since it is also a label of metrics.
    pub(crate) fn path(&self) -> String {
        let resource = &self.kind.resource;
        let (group, kind) = (resource.group.replace('.', "-"), resource.kind.to_lowercase());
        format!("/{}-{group}-{}-{kind}", self.word(), resource.version)
    }
}

/// Controllers that share a kind share its rules, over the namespaces and objects of all.
pub(crate) fn merged(hooks: impl IntoIterator<Item = Hook>) -> Vec<Hook> {
    let mut merged = Vec::<Hook>::new();
    for hook in
        hooks.into_iter().filter(|it| !matches!(&it.namespaces, Namespaces::Only(none) if none.is_empty()))
    {
        let Some(twin) = merged.iter_mut().find(|other| other.name() == hook.name()) else {
            merged.push(hook);
            continue;
        };
        twin.namespace_labels.take_if(|labels| Some(&*labels) != hook.namespace_labels.as_ref());
        twin.labels.take_if(|labels| Some(&*labels) != hook.labels.as_ref());
        match (&mut twin.classes, hook.classes) {
            (Some(ours), Some(theirs)) if ours.annotation == theirs.annotation => {
                ours.values.extend(theirs.values);
            }
            (classes, _) => *classes = None,
        }
        match (&mut twin.namespaces, hook.namespaces) {
            (Namespaces::Only(names), Namespaces::Only(more)) => names.extend(more),
            (namespaces, _) => *namespaces = Namespaces::All,
        }
    }
    merged.sort_by_key(|hook| hook.role);
    merged
}

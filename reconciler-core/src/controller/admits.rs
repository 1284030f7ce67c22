//! What a controller does at admission.

use std::borrow::Cow;

use kube::core::Selector;

use super::settings::Settings;
use crate::{
    admission::{Classes, Hook, Judge, Role, finalizer_judge, policy_judges},
    api::{Object, RawObject},
    failures::decode,
    pass::Behaviour,
};

pub(super) struct Judges {
    defaults: Option<Judge>,
    finalizer: Option<Judge>,
    validation: Option<Judge>,
    labels: Selector,
}

impl Judges {
    pub(super) fn new<K: Object>(settings: &Settings, behaviour: &Behaviour<K>) -> Self {
        let [defaults, validation] = policy_judges(behaviour.policy);
        let finalizer = settings.finalizer_at_admission.then(|| {
            let (policy, labels, filters) =
                (behaviour.policy, behaviour.labels.clone(), behaviour.filters.clone());
            finalizer_judge(settings.claim(), move |object: &RawObject| {
                // A filter may look at the name.
                let can_tell = filters.is_empty() || !object.key.name().is_empty();
                let passes = |object: Cow<K>| {
                    filters.iter().all(|keep| keep(&object)) && policy.errors(&object, None).is_empty()
                };
                can_tell
                    && object.matches(&labels)
                    && decode(object).is_ok_and(|it| passes(policy.defaulted(Cow::Owned(it))))
            })
        });
        let mut labels = behaviour.labels.clone();
        labels.extend(settings.scope.labels.clone());
        Self { defaults, finalizer, validation, labels }
    }

    /// `position` is that of the controller in its operator.
    pub(super) fn hooks(&self, settings: &Settings, position: usize) -> Vec<Hook> {
        let hook = |(role, judge): (Role, &Option<Judge>)| {
            Some(Hook {
                kind: settings.scope.kind.clone(),
                role,
                namespaces: settings.namespaces.clone(),
                namespace_labels: settings.namespace_labels.clone(),
                labels: Some(self.labels.clone()).filter(|labels| !labels.selects_all()),
                classes: settings
                    .claim()
                    .class
                    .map(|class| Classes { annotation: class.annotation, values: [class.value].into() }),
                judge: judge.clone()?,
            })
        };
        let roles = [Role::Defaults, Role::Finalizer(position), Role::Validation];
        roles.into_iter().zip([&self.defaults, &self.finalizer, &self.validation]).filter_map(hook).collect()
    }
}

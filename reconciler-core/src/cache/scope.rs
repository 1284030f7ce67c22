//! Which objects a watch covers.

use kube::core::Selector;

use crate::api::{Kind, RawObject, names};

/// Two controllers that ask for equal scopes share one watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Scope {
    pub(crate) kind: Kind,
    /// `None` means all namespaces.
    pub(crate) namespace: Option<String>,
    pub(crate) labels: Selector,
    pub(crate) fields: Option<String>,
}

impl Scope {
    pub(crate) fn all(kind: Kind) -> Self {
        Self { kind, namespace: None, labels: Selector::default(), fields: None }
    }

    pub(crate) fn require_fields(&mut self, selector: String) {
        self.fields = Some(match self.fields.take() {
            Some(earlier) => format!("{earlier},{selector}"),
            None => selector,
        });
    }

    pub(crate) fn covers(&self, namespace: Option<&str>) -> bool {
        self.namespace.is_none() || self.namespace.as_deref() == namespace
    }

    /// Only the server can evaluate a field selector.
    pub(super) fn surely_holds(&self, object: &RawObject) -> bool {
        self.fields.is_none() && self.covers(object.key.namespace()) && object.matches(&self.labels)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if let Some(namespace) = &self.namespace {
            if !self.kind.namespaced {
                return Err(format!(
                    "{} is cluster-scoped, so its watch takes no namespace",
                    self.kind.name()
                ));
            }
            names::check_namespace(namespace)?;
        }
        names::check_selector(&self.labels)
    }
}

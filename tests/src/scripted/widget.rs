//! The kind that most scenarios use.

use kube::CustomResource;
use reconciler_core::prelude::*;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{HookResult, Script, is_true};

/// What a user asks of a [`Widget`].
#[derive(
    CustomResource, GenReconciler, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema,
)]
#[kube(group = "tests.example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
#[kube(derive = "PartialEq", doc = "A custom resource with a finalizer and two conditions")]
#[reconciler(conditions(Built, Painted))]
pub struct WidgetSpec {
    /// Something to edit.
    #[serde(default)]
    pub size: i64,
}

/// The status of a [`Widget`]. Its schema also has a string `foreign`, which this type does not know.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = add_foreign_field)]
pub struct WidgetStatus {
    /// `Ready`, `Built` and `Painted`.
    #[serde(default)]
    pub conditions: Vec<Condition>,
    /// The generation that the hook last saw.
    pub observed_generation: Option<i64>,
    /// Set by [`build`].
    pub id: Option<String>,
    /// Set by [`dismantle`].
    pub phase: Option<String>,
    /// Set by nobody.
    pub note: Option<String>,
    /// A list that is not keyed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
}

fn add_foreign_field(schema: &mut Schema) {
    schema.get_mut("properties").unwrap()["foreign"] = json!({ "type": "string" });
}

impl Widget {
    /// The finalizer that the derive gives it.
    pub const FINALIZER: &str = "widgets.tests.example.com/finalizer";

    /// A script that runs [`build`] and [`dismantle`].
    pub fn script() -> Script<Self> {
        Script::new().reconcile(|widget, _| build(widget)).finalize(|widget, _| dismantle(widget))
    }

    /// Whether it is Ready at its current generation.
    pub fn is_ready(&self) -> bool {
        is_true(self, "Ready") && self.state().observed_generation == self.metadata.generation
    }

    /// A copy of the status; an empty one if there is none.
    pub fn state(&self) -> WidgetStatus {
        self.status.clone().unwrap_or_default()
    }

    /// The status, to change.
    pub fn state_mut(&mut self) -> &mut WidgetStatus {
        self.status.get_or_insert_default()
    }
}

/// A reconcile that succeeds: sets `id` to `id-<size>` and marks both conditions True.
pub fn build(widget: &mut Widget) -> HookResult {
    widget.state_mut().id = Some(format!("id-{}", widget.spec.size));
    widget.conditions_mut().mark_true(WidgetCondition::Built);
    widget.conditions_mut().mark_true(WidgetCondition::Painted);
    Ok(Outcome::Done)
}

/// A finalize that succeeds: sets `phase` to `Dismantled`.
pub fn dismantle(widget: &mut Widget) -> HookResult {
    widget.state_mut().phase = Some("Dismantled".into());
    Ok(Outcome::Done)
}

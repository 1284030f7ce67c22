//! A kind with a finalizer, conditions and a child, whose spec says how its passes end.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Client, CustomResource};
use reconciler_core::{Controller, Watch, prelude::*};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "operator.example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
#[reconciler(conditions(Built))]
pub struct WidgetSpec {
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub enum Ending {
    Done,
    Requeue,
    Wait,
    Fail,
    FailForGood,
    Panic,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WidgetStatus {
    #[serde(default)]
    pub conditions: Vec<Condition>,
    pub observed_generation: Option<i64>,
}

pub fn widget(name: &str, ending: Ending) -> Widget {
    Widget::new(name, WidgetSpec { ending })
}

pub fn is_ready(widget: &Widget) -> bool {
    widget.conditions().is_ready()
}

/// Each object gets one pass: retries come after an hour.
pub fn widgets(client: &Client, namespace: &str) -> Controller<Widget> {
    let hour = Duration::from_secs(3600);
    Widget::controller(client.clone(), Widgets).namespace(namespace).backoff(hour, hour)
}

/// Also declares a kind that it owns and one that it reads.
pub fn widgets_with_others(client: &Client, namespace: &str) -> Controller<Widget> {
    widgets(client, namespace).owns(Watch::<ConfigMap>::new()).reads(Watch::<Secret>::new())
}

struct Widgets;

impl ReconcileKind<Widget> for Widgets {
    async fn reconcile_kind(&self, widget: &mut Widget, ctx: &Context<Widget>) -> Result<Outcome, Failure> {
        tracing::warn!("in the hook");
        match widget.spec.ending {
            Ending::Done => {
                widget.conditions_mut().mark_true(WidgetCondition::Built);
                Ok(Outcome::Done)
            }
            Ending::Requeue => Ok(Outcome::Requeue(Duration::from_secs(3600))),
            Ending::Wait => Err(Failure::waiting("NoParts", "the parts are on their way")),
            Ending::Fail => {
                let others = kube::Api::<ConfigMap>::namespaced(ctx.client().clone(), "default");
                others.delete("there-is-no-such-config-map", &Default::default()).await?;
                Ok(Outcome::Done)
            }
            Ending::FailForGood => Err(Failure::from("no such part").permanent()),
            Ending::Panic => panic!("as the spec asks"),
        }
    }
}

impl FinalizeKind<Widget> for Widgets {
    async fn finalize_kind(&self, _: &mut Widget, _: &Context<Widget>) -> Result<Outcome, Failure> {
        Ok(Outcome::Done)
    }
}

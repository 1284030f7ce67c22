//! Other kinds: children that hooks write, and dependencies that they read.

mod apply;
mod declarations;
mod ownership;
mod reads;
mod removal;
mod workloads;

use k8s_openapi::api::core::v1::ConfigMap;
use reconciler_core::Watch;
use reconciler_tests::{
    Running, World,
    scripted::{Hook, Script, Widget, build, condition, controller, run},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// A script whose reconcile hook runs the body, in which `?` works, and then builds the widget.
macro_rules! hook {
    (|$widget:ident, $ctx:ident| $body:expr) => {
        $crate::children::Widget::script().on($crate::children::Hook::Reconcile, move |$widget, $ctx, _| {
            Box::pin(async move {
                $body;
                $crate::children::build($widget)
            })
        })
    };
}
use hook;

fn object<K: DeserializeOwned>(value: Value) -> K {
    serde_json::from_value(value).unwrap()
}

/// A ConfigMap whose one entry is `value`.
fn map(name: &str, value: impl std::fmt::Display) -> ConfigMap {
    object(json!({"metadata": {"name": name}, "data": {"value": value.to_string()}}))
}

fn value_of(map: &ConfigMap) -> String {
    map.data.as_ref().and_then(|data| data.get("value")).cloned().unwrap_or_default()
}

async fn set_value(world: &World, name: &str, value: &str) {
    world.patch::<ConfigMap>(name, json!({"data": {"value": value}})).await;
}

async fn until_value(world: &World, name: &str, value: &str) -> ConfigMap {
    world.until(name, &format!("at {value:?}"), |map| value_of(map) == value).await
}

/// Waits until the hook has put `note` into the status of the widget `a`.
async fn until_note(world: &World, note: &str) {
    let noted = |widget: &Widget| widget.state().note.as_deref() == Some(note);
    world.until("a", &format!("noted {note:?}"), noted).await;
}

/// Waits until the widget `a` shows a failure with this reason, and gives its message.
async fn failure(world: &World, reason: &str) -> String {
    let shown = |widget: &Widget| {
        let mut failures = ["Reconciling", "Stalled"].into_iter().map(|type_| condition(widget, type_));
        Some(failures.find(|failure| failure["reason"] == reason)?["message"].as_str()?.to_owned())
    };
    shown(&world.until("a", reason, |widget| shown(widget).is_some()).await).unwrap()
}

/// Applies the ConfigMap `child`, whose value is the widget's size.
fn parent() -> Script<Widget> {
    hook!(|widget, ctx| ctx.apply(map("child", widget.spec.size)).await?)
}

fn owning_maps(world: &World, script: &Script<Widget>) -> Running {
    run(controller::<Widget>(world, script.clone()).owns(Watch::<ConfigMap>::new()))
}

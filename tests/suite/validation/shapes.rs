//! Versions whose structs have other shapes: edits through the old one, and the end of the conversion.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, CustomResource, CustomResourceExt, ResourceExt,
    api::{Patch, PatchParams},
};
use reconciler_core::{Manifests, Object, Operator, Served, Versions, prelude::*};
use reconciler_tests::{World, eventually, scenario};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json};

use super::site::Site;

macro_rules! gateway {
    ($module:ident $version:tt { $($fields:tt)* }) => {
        mod $module {
            use super::*;

            #[derive(CustomResource, GenReconciler, Clone, Debug, Deserialize, Serialize, JsonSchema)]
            #[kube(group = "shapes.example.com", version = $version, kind = "Gateway", namespaced)]
            #[reconciler(no_finalizer, skip_status)]
            pub struct GatewaySpec { $($fields)* }
        }
    };
}

gateway!(flat "v1" { port: Option<u16>, host: Option<String>, class: Option<String> });
gateway!(nested "v2" { net: Option<Net>, proxy: Option<Proxy>, class: Option<String> });
gateway!(open "v3" { net: Option<std::collections::BTreeMap<String, u16>> });
gateway!(closed "v4" { net: Option<Port> });

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Net {
    port: Option<u16>,
    tls: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Proxy {
    host: String,
    user: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Port {
    port: Option<u16>,
}

struct Idle;

impl<K: Object> ReconcileKind<K> for Idle {
    async fn reconcile_kind(&self, _: &mut K, _: &Context<K>) -> Result<Outcome, Failure> {
        Ok(Outcome::Done)
    }
}

scenario!(real: a_map_that_becomes_a_struct_is_converted_until_a_release_without_versions_is_applied);
scenario!(embedded:
    a_struct_that_the_old_version_lacks_keeps_its_other_fields,
    the_annotation_cannot_change_what_both_versions_show,
);

fn install(world: &World) {
    let flat = Served::<flat::Gateway>::new();
    let flat = flat.moved("spec.port", "spec.net.port").moved("spec.host", "spec.proxy.host");
    let operator = Operator::from(nested::Gateway::controller(world.operator.clone(), Idle));
    let operator = operator.versions(Versions::<nested::Gateway>::new().served(flat));
    drop(world.cluster.as_ref().unwrap().register_operator(operator));
}

async fn create(world: &World, spec: Value) {
    install(world);
    world
        .create::<nested::Gateway>(&from_value(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap())
        .await;
}

async fn a_struct_that_the_old_version_lacks_keeps_its_other_fields(world: World) {
    create(&world, json!({"net": {"tls": true}, "proxy": {"host": "a", "user": "b"}})).await;
    let edited = async |spec: Value| {
        world.patch::<flat::Gateway>("a", json!({"spec": spec})).await;
        json!(world.get::<nested::Gateway>("a").await.spec)
    };
    assert_eq!(edited(json!({"port": 80})).await["net"], json!({"port": 80, "tls": true}));
    assert_eq!(edited(json!({"port": null})).await["net"], json!({"port": null, "tls": true}));
    // There is no proxy without a host.
    assert_eq!(edited(json!({"host": null})).await["proxy"], Value::Null);
}

async fn the_annotation_cannot_change_what_both_versions_show(world: World) {
    create(&world, json!({"class": "standard", "net": {"port": 1, "tls": true}})).await;
    let class = json!({"value": {"was": "fast", "seen": "standard"}});
    let net = json!({"fields": {"tls": {"value": {"was": true}}}});
    let forged = json!({"fields": {"spec": {"fields": {"class": class, "net": net}}}}).to_string();
    let patch = json!({"metadata": {"annotations": {"genreconciler/only-in-v2": forged}}});
    world.patch::<flat::Gateway>("a", patch).await;
    let spec = json!(world.get::<nested::Gateway>("a").await.spec);
    assert_eq!([&spec["class"], &spec["net"]["tls"]], [&json!("standard"), &json!(true)]);
}

async fn a_map_that_becomes_a_struct_is_converted_until_a_release_without_versions_is_applied(world: World) {
    let site = Site::new(&world).await;
    let operator = Operator::new(world.operator.clone(), &world.namespace)
        .controller(closed::Gateway::controller(world.operator.clone(), Idle).namespace(&world.namespace))
        .versions(Versions::<closed::Gateway>::new().served(Served::<open::Gateway>::new()))
        .webhooks(site.webhooks());
    let yaml = operator.manifests(&Manifests::new("default", "image")).unwrap();
    let documents = serde_saphyr::from_multiple::<Value>(&yaml).unwrap();
    let converted = documents.iter().find(|it| it["kind"] == "CustomResourceDefinition").unwrap();
    let (crds, name) =
        (Api::<CustomResourceDefinition>::all(world.client.clone()), closed::Gateway::crd_name());
    let apply = async |crd: &Value| {
        json!(
            crds.patch(name, &PatchParams::apply("gitops"), &Patch::Apply(crd))
                .await
                .unwrap()
                .spec
                .conversion
        )
    };
    assert_eq!(apply(converted).await["strategy"], "Webhook");

    let (running, _) = site.run(operator).await;
    eventually("a bundle that nobody owns", async || {
        let crd = crds.get(name).await.unwrap();
        let has_bundle = |part: Value| part.to_string().contains("caBundle");
        has_bundle(json!(crd.spec.conversion)) && !has_bundle(json!(crd.managed_fields()))
    })
    .await;
    running.stop().await;
    assert!(apply(converted).await["webhook"]["clientConfig"]["caBundle"].is_string());
    assert_eq!(apply(&json!(closed::Gateway::crd())).await, json!({"strategy": "None"}));
}

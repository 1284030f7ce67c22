//! An operator with webhooks, on either server.

use std::net::SocketAddr;

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
};
use kube::{
    Api, Client, Config,
    api::{Patch, PatchParams, PostParams},
};
use reconciler_core::{Controller, Manifests, Object, Operator, Webhooks};
use reconciler_tests::{Running, World, eventually, eventually_ok};
use serde_json::{Value, json};

use super::{
    disk::{Disk, disk},
    front::{Front, address_in},
};

pub const VALIDATE: &str = "/validate-validation-example-com-v1-disk";

pub struct Site {
    pub world: World,
    pub front: Front,
}

impl Site {
    pub async fn new(world: &World) -> Self {
        Self { world: world.clone(), front: Front::start().await }
    }

    pub fn webhooks(&self) -> Webhooks {
        Webhooks::new(([127, 0, 0, 1], 0)).url(&self.front.url)
    }

    /// Its name is its own, as tests share the cluster.
    pub fn operator<K: Object>(&self, controller: Controller<K>) -> Operator {
        Operator::new(self.world.operator.clone(), &self.world.namespace)
            .controller(controller)
            .webhooks(self.webhooks())
    }

    /// The name of the two configurations.
    pub fn name(&self) -> String {
        format!("{}.default", self.world.namespace)
    }

    /// Runs `operator`, with its webhooks reachable. On the real server it is left to register them.
    pub async fn run(&self, operator: Operator) -> (Running, Option<SocketAddr>) {
        if let Some(cluster) = &self.world.cluster {
            let operator = cluster.register_operator(operator);
            cluster.set_webhooks_up(true);
            return (Running::start(|stop| operator.run_until(stop)), None);
        }
        let served = || self.world.logs.containing("serving webhooks");
        let earlier = served().len();
        let running = Running::start(|stop| operator.run_until(stop));
        let line =
            eventually_ok("the address in the log", async || served().get(earlier).cloned().ok_or("not yet"))
                .await;
        self.front.add(address_in(&line));
        (running, Some(address_in(&line)))
    }

    /// Applies the configurations of an operator of disks, runs it, and waits until the server calls it.
    pub async fn admit(&self, operator: Operator) -> (Running, Option<SocketAddr>) {
        self.world.install::<Disk>().await;
        let yaml = operator.manifests(&Manifests::new("default", "image")).unwrap();
        let (client, params) = (&self.world.client, PatchParams::apply("tests"));
        for document in serde_saphyr::from_multiple::<Value>(&yaml).unwrap() {
            let (name, patch) = (self.name(), Patch::Apply(&document));
            if document["kind"] == "MutatingWebhookConfiguration" {
                Api::<MutatingWebhookConfiguration>::all(client.clone())
                    .patch(&name, &params, &patch)
                    .await
                    .unwrap();
            } else if document["kind"] == "ValidatingWebhookConfiguration" {
                Api::<ValidatingWebhookConfiguration>::all(client.clone())
                    .patch(&name, &params, &patch)
                    .await
                    .unwrap();
            }
        }
        let started = self.run(operator).await;
        let rehearse = async |size| {
            self.world
                .api()
                .create(&PostParams { dry_run: true, field_manager: None }, &disk("probe", size))
                .await
        };
        eventually("the webhooks", async || {
            rehearse(1).await.is_ok_and(|it: Disk| it.spec.class.is_some())
                && matches!(rehearse(0).await, Err(kube::Error::Api(status)) if status.code == 422)
        })
        .await;
        started
    }

    pub fn cut_off(&self) {
        self.front.clear();
        self.world.cluster.iter().for_each(|cluster| cluster.set_webhooks_up(false));
    }

    /// What the API server trusts now.
    pub async fn bundle(&self) -> String {
        let configurations = Api::<ValidatingWebhookConfiguration>::all(self.world.client.clone());
        let configuration = json!(configurations.get(&self.name()).await.unwrap());
        let bundle = configuration["webhooks"][0]["clientConfig"]["caBundle"].clone();
        String::from_utf8(serde_json::from_value::<ByteString>(bundle).unwrap().0).unwrap()
    }
}

/// A client that makes a new handshake with one replica, and takes it only for `host` and by a CA of `bundle`.
pub fn caller(replica: SocketAddr, host: &str, bundle: &str) -> Client {
    let der = |pem: &str| {
        let base64 = String::from_iter(pem.lines().take_while(|line| !line.starts_with("-----END")));
        serde_json::from_value::<ByteString>(base64.into()).unwrap().0
    };
    let mut config = Config::new(format!("https://{replica}").parse().unwrap());
    config.root_cert = Some(bundle.split("-----BEGIN CERTIFICATE-----").skip(1).map(der).collect());
    (config.tls_server_name, config.default_retry, config.proxy_url) = (Some(host.into()), false, None);
    Client::try_from(config).unwrap()
}

pub async fn post(caller: &Client, path: &str, body: impl Into<Vec<u8>>) -> kube::Result<(u16, String)> {
    let response = caller.send(http::Request::post(path).body(body.into().into()).unwrap()).await?;
    let code = response.status().as_u16();
    Ok((code, String::from_utf8(response.into_body().collect_bytes().await?.into()).unwrap()))
}

pub fn review(spec: &Value) -> String {
    let object = json!({"apiVersion": "validation.example.com/v1", "kind": "Disk", "metadata": {"name": "a"}, "spec": spec});
    json!({"request": {"uid": "1", "object": object, "oldObject": null}}).to_string()
}

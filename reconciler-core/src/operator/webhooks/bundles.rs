//! The objects that tell the API server whom to trust, and what each lacks. No I/O.

use k8s_openapi::{
    ByteString, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::{Value, json};

use crate::{
    api::{Kind, ObjectKey},
    operator::{
        blueprint::Blueprint,
        registration::{CONVERT_PATH, Registration},
    },
};

pub(super) struct Target {
    pub(super) kind: Kind,
    pub(super) key: ObjectKey,
    wanted: Wanted,
}

enum Wanted {
    /// The whole object.
    Configuration(Value),
    /// Our `clientConfig`. A CRD with another is not ours to touch.
    Conversion(Value),
}

pub(super) enum Write {
    Create(Value),
    Patch(Value),
}

pub(super) fn targets(operator: &Blueprint, registration: &Registration) -> Vec<Target> {
    let configurations = registration.configurations().map(|(kind, configuration)| Target {
        kind,
        key: ObjectKey::cluster(&registration.configuration_name()),
        wanted: Wanted::Configuration(configuration),
    });
    let crds = operator.versions.iter().filter(|_| registration.files.is_none()).map(|set| Target {
        kind: Kind::of::<CustomResourceDefinition>(),
        key: ObjectKey::cluster(&set.kind().to_string()),
        wanted: Wanted::Conversion(registration.client_config(CONVERT_PATH)),
    });
    crds.chain(configurations).collect()
}

impl Target {
    /// `bundle` is `None` where somebody else keeps it. `registers` also makes the webhooks those of this release,
    /// which is done once, so that two releases do not fight.
    pub(super) fn write(
        &self,
        stored: Option<&Value>,
        bundle: Option<&str>,
        registers: bool,
    ) -> Option<Write> {
        let bundle = bundle.map(|pem| json!(ByteString(pem.into())));
        let with_bundle = |mut webhooks: Value, bundle: Option<&Value>| {
            for (webhook, bundle) in webhooks.as_array_mut().into_iter().flatten().zip(bundle.iter().cycle())
            {
                webhook["clientConfig"]["caBundle"] = (*bundle).clone();
            }
            webhooks
        };
        let mut patch = match (&self.wanted, stored) {
            (Wanted::Configuration(ours), None) if registers && ours["webhooks"] != json!([]) => {
                let mut created = ours.clone();
                created["webhooks"] = with_bundle(ours["webhooks"].clone(), bundle.as_ref());
                return Some(Write::Create(created));
            }
            (_, None) => return None,
            (Wanted::Configuration(ours), Some(stored)) if registers => {
                let bundle = bundle.as_ref().or(stored.pointer("/webhooks/0/clientConfig/caBundle"));
                json!({"metadata": ours["metadata"], "webhooks": with_bundle(ours["webhooks"].clone(), bundle)})
            }
            (Wanted::Configuration(_), Some(stored)) => {
                let webhooks = with_bundle(stored["webhooks"].clone(), bundle.as_ref());
                (webhooks != stored["webhooks"]).then(|| json!({"webhooks": webhooks}))?
            }
            (Wanted::Conversion(ours), Some(stored)) => {
                let config = &stored["spec"]["conversion"]["webhook"]["clientConfig"];
                let is_ours = ["url", "service"].iter().all(|way| config[way] == ours[way]);
                let bundle = bundle.filter(|bundle| is_ours && config["caBundle"] != *bundle)?;
                json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}})
            }
        };
        patch["metadata"]["resourceVersion"] = stored?["metadata"]["resourceVersion"].clone();
        Some(Write::Patch(patch))
    }
}

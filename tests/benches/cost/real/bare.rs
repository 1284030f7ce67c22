//! The fewest requests that the phases allow, and the same watches, with no operator around them: no list, no typed
//! object, no comparison of children, no preconditions and no retries. It relies on the order of the phases.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Secret, Service},
        events::v1::Event,
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Client, Resource, ResourceExt};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::app::{App, AppSpec, REPLICAS};
use crate::{
    wire::{Target, condition, serve, watch},
    work::{MANAGER, Work},
};

/// What is read of an object of any of the kinds.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Status,
    data: Data,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    generation: i64,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    image: String,
    config_map: String,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    updated_replicas: i32,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "UPPERCASE")]
struct Data {
    version: String,
}

enum News {
    App(Object),
    Deployment(Object),
    ConfigMap(Object),
    Resync,
    None,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Duty {
    Create,
    Edit,
    Reconfigure,
    Report,
    Retire,
    None,
}

struct Job {
    duty: Duty,
    app: Object,
    config_version: String,
}

#[derive(Default)]
struct Known {
    apps: HashMap<String, Object>,
    config_versions: HashMap<String, String>,
}

pub async fn run(client: Client, work: Arc<Work>) -> Result<()> {
    let news = stream::select_all([
        watch::<App, _>(&client).await?.map_ok(News::App).boxed(),
        watch::<Deployment, _>(&client).await?.map_ok(News::Deployment).boxed(),
        watch::<ConfigMap, _>(&client).await?.map_ok(News::ConfigMap).boxed(),
        watch::<Service, IgnoredAny>(&client).await?.map_ok(|_| News::None).boxed(),
        watch::<Secret, IgnoredAny>(&client).await?.map_ok(|_| News::None).boxed(),
        work.clone().resyncs().map(|()| Ok(News::Resync)).boxed(),
    ]);
    let mut known = Known::default();
    let jobs = news.map_ok(move |news| stream::iter(known.learn(news)).map(Ok)).try_flatten();
    let (jobs, templates) = (jobs.boxed(), Templates::new()?);
    serve(jobs, |job| answer(&client, &work, &templates, job)).boxed().await
}

impl Known {
    fn learn(&mut self, news: News) -> Vec<Job> {
        let duties: Vec<_> = match news {
            News::App(app) => {
                let Object { metadata, status, .. } = &app;
                if self
                    .apps
                    .get(&metadata.name)
                    .is_some_and(|old| old.metadata.generation == metadata.generation)
                {
                    return Vec::new();
                }
                let duty = match status.observed_generation {
                    _ if metadata.deletion_timestamp.is_some() => Duty::Retire,
                    0 => Duty::Create,
                    observed if observed < metadata.generation => Duty::Edit,
                    _ => Duty::None,
                };
                self.apps.insert(metadata.name.clone(), app.clone());
                vec![(duty, app)]
            }
            News::Deployment(Object { metadata, status, .. }) => {
                let app = self.apps.get_mut(&metadata.name);
                let app = app.filter(|app| app.status.updated_replicas != status.updated_replicas);
                Vec::from_iter(app.map(|app| {
                    app.status.updated_replicas = status.updated_replicas;
                    (Duty::Report, app.clone())
                }))
            }
            News::ConfigMap(Object { metadata, data, .. }) => {
                let old = self.config_versions.insert(metadata.name.clone(), data.version.clone());
                let has_changed = old.is_some_and(|old| old != data.version);
                let readers =
                    self.apps.values().filter(|app| has_changed && app.spec.config_map == metadata.name);
                readers.map(|app| (Duty::Reconfigure, app.clone())).collect()
            }
            News::Resync => self.apps.values().map(|app| (Duty::None, app.clone())).collect(),
            News::None => Vec::new(),
        };
        let job = |(duty, app): (_, Object)| {
            let config_version = self.config_versions.get(&app.spec.config_map).cloned().unwrap_or_default();
            Job { duty, app, config_version }
        };
        duties.into_iter().map(job).collect()
    }
}

/// The children of an app whose values are `$NAME` and the like.
struct Templates {
    deployment: String,
    service: String,
    secret: String,
}

impl Templates {
    fn new() -> Result<Self> {
        fn text(app: &App, mut child: impl Resource + Serialize) -> Result<String> {
            child.owner_references_mut().extend(app.controller_owner_ref(&()));
            Ok(serde_json::to_string(&child)?)
        }
        let (image, config_map, database) = ("$IMAGE".into(), "$CONFIG".into(), "shop".into());
        let mut app = App::new("$NAME", AppSpec { image, replicas: REPLICAS, config_map, database });
        app.metadata.uid = Some("$UID".into());
        Ok(Self {
            deployment: text(&app, app.deployment("$DIGEST".into()))?,
            service: text(&app, app.service())?,
            secret: text(&app, app.secret())?,
        })
    }
}

async fn answer(client: &Client, work: &Work, templates: &Templates, job: Job) -> Result<()> {
    let Job { duty, app, config_version: version } = job;
    let Object { metadata: Metadata { name, namespace, uid, generation, .. }, spec, status, .. } = &app;
    let target = Target::new::<App>(client, namespace, name);
    let fill = |template: &str| template.replace("$NAME", name).replace("$UID", uid);

    work.call().await;
    if duty == Duty::Create {
        target.add_finalizer().await?;
        Target::new::<Secret>(client, namespace, name).apply(fill(&templates.secret)).await?;
        Target::new::<Service>(client, namespace, name).apply(fill(&templates.service)).await?;
    }
    if matches!(duty, Duty::Create | Duty::Edit | Duty::Reconfigure) {
        let manifest = fill(&templates.deployment).replace("$IMAGE", &spec.image);
        let manifest = manifest.replace("$CONFIG", &spec.config_map).replace("$DIGEST", &version);
        Target::new::<Deployment>(client, namespace, name).apply(manifest).await?;
    }
    if matches!(duty, Duty::Create | Duty::Edit | Duty::Retire) {
        let now = serde_json::to_string(&MicroTime(Timestamp::now()))?;
        let event = format!(
            r#"{{"metadata":{{"name":"{name}.{generation}"}},"eventTime":{now},"type":"Normal","action":"Reconcile","reason":"Bare","note":"{}","reportingController":"{MANAGER}","reportingInstance":"{MANAGER}","regarding":{{"apiVersion":"bench.example.com/v1","kind":"App","namespace":"{namespace}","name":"{name}","uid":"{uid}"}}}}"#,
            spec.image
        );
        Target::new::<Event>(client, namespace, name).create(event).await?;
    }
    match duty {
        Duty::None => Ok(()),
        Duty::Retire => target.release().await,
        Duty::Create | Duty::Edit | Duty::Reconfigure | Duty::Report => {
            let updated = status.updated_replicas;
            let ready = if duty == Duty::Report && updated == REPLICAS { "True" } else { "Unknown" };
            let conditions = [("Configured", "True"), ("Available", ready), ("Ready", ready)]
                .map(|(type_, status)| condition(type_, status, *generation))
                .join(",");
            let members = format!(
                r#""observedGeneration":{generation},"configVersion":"{version}","updatedReplicas":{updated},"conditions":[{conditions}]"#
            );
            target.set_status(&members).await
        }
    }
}

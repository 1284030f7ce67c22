//! One of the two servers: sends it steps, and hides in its answers what may differ.

use std::collections::{BTreeMap, BTreeSet};

use futures::{AsyncBufReadExt, TryStreamExt};
use kube::{Client, client::Body};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::step::{APPLY, METADATA, Step};

/// The name of the object whose creation ends a watch.
pub const LAST: &str = "zz-last";

pub struct Side {
    pub client: Client,
    pub impersonates: Option<String>,
    /// By placeholder.
    known: BTreeMap<String, String>,
    /// UIDs and versions are numbered as they appear, so that it still shows which are equal.
    aliases: BTreeMap<String, usize>,
    /// Versions in which nothing changed, each with the first version of the same content.
    rewrites: BTreeMap<String, String>,
    /// Off where controllers write too, since they may take more or fewer steps.
    pub compares_writes: bool,
    pub compares_causes: bool,
}

impl Side {
    pub fn new(client: Client, namespace: &str) -> Self {
        let known = BTreeMap::from([("ns".to_owned(), namespace.to_owned())]);
        Self {
            client,
            known,
            aliases: BTreeMap::new(),
            rewrites: BTreeMap::new(),
            compares_writes: true,
            compares_causes: false,
            impersonates: None,
        }
    }

    /// Sends a write to a real server, which now and then stores an object anew although nothing in it changed: when the
    /// clock has reordered its `managedFields`, or an apply left an empty list in etcd that no reply shows. Such a version
    /// counts as the one before it.
    pub async fn send_write_to_real(&mut self, step: &Step) -> Value {
        let read = Step::new("GET", step.path.trim_end_matches("/status"));
        let before = self.contents(self.exchange(&read).await.into_body());
        let mut reply = self.exchange(step).await;
        // The reply to an apply that removes the last finalizer never went through storage, which drops what is empty.
        if let Some(meta) = reply.body_mut()["metadata"].as_object_mut().filter(|_| step.media == APPLY) {
            meta.retain(|_, value| ![json!(null), json!([]), json!({})].contains(value));
        }
        let shows_object = step.accept != METADATA && step.method != "DELETE";
        let after = if shows_object { reply.body().clone() } else { self.exchange(&read).await.into_body() };
        for (version, content) in self.contents(after) {
            if let Some((old, _)) = before.iter().find(|(old, same)| *same == content && *old != version) {
                self.known
                    .values_mut()
                    .filter(|known| *known == old)
                    .for_each(|known| known.clone_from(&version));
                self.rewrites.insert(version, self.first_version(old).to_owned());
            }
        }
        self.digest(step, reply)
    }

    /// Of an object, or of each in a list: its version, and the rest of it.
    fn contents(&self, body: Value) -> Vec<(String, Value)> {
        let split = |mut object: Value| {
            let meta = object.get_mut("metadata")?;
            let version = meta.get_mut("resourceVersion")?.take().as_str()?.to_owned();
            if let Some(managed_fields) = meta.get_mut("managedFields") {
                *managed_fields = self.ownership(managed_fields);
            }
            Some((version, object))
        };
        body["items"]
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![body])
            .into_iter()
            .filter_map(split)
            .collect()
    }

    fn first_version<'a>(&'a self, version: &'a str) -> &'a str {
        self.rewrites.get(version).map_or(version, String::as_str)
    }

    /// Whether `event` reports a version in which nothing changed.
    pub fn is_rewrite(&self, event: &Value) -> bool {
        event["object"]["metadata"]["resourceVersion"]
            .as_str()
            .is_some_and(|it| self.rewrites.contains_key(it))
    }

    pub fn forget_aliases(&mut self) {
        self.aliases.clear();
    }

    pub fn rewrites(&self) -> usize {
        self.rewrites.len()
    }

    /// The code, the warnings and the body.
    pub async fn send(&mut self, step: &Step) -> Value {
        let reply = self.exchange(step).await;
        self.digest(step, reply)
    }

    async fn exchange(&self, step: &Step) -> http::Response<Value> {
        let (head, body) = self.client.send(self.request(step).map(Body::from)).await.unwrap().into_parts();
        let body = body.collect_bytes().await.unwrap();
        let body = serde_json::from_slice(&body)
            .unwrap_or_else(|_| json!({ "message": String::from_utf8_lossy(&body) }));
        http::Response::from_parts(head, body)
    }

    fn digest(&mut self, step: &Step, reply: http::Response<Value>) -> Value {
        let (head, mut body) = reply.into_parts();
        let mut warnings =
            Vec::from_iter(head.headers.get_all("warning").iter().map(|it| it.to_str().unwrap()));
        warnings.sort_unstable();
        let mut answer = json!({ "code": head.status.as_u16() });
        if head.status.is_success() {
            if !step.query.iter().any(|(name, _)| *name == "dryRun") && !step.body.contains("dryRun") {
                self.remember(step, &body);
            }
            self.mask(&mut body);
            answer["warnings"] = json!(warnings);
            answer["body"] = body;
        } else {
            answer["reason"] = body["reason"].clone();
            answer["message"] = body["message"].clone();
            if self.compares_causes {
                let causes = body["details"]["causes"].as_array().into_iter().flatten();
                let causes = causes.map(|it| format!("{} {}", it["field"], it["reason"]).replace('"', ""));
                answer["causes"] = Value::from_iter(BTreeSet::from_iter(causes));
            }
        }
        answer
    }

    /// Collects the events of a collection from now until the object named [`LAST`] appears.
    pub async fn watch(&self, step: &Step) -> JoinHandle<Vec<Value>> {
        let list = Step { accept: "application/json", ..step.clone() };
        let list: Value = self.client.request(self.request(&list)).await.unwrap();
        let version = list["metadata"]["resourceVersion"].as_str().unwrap();
        let request = self.request(&step.clone().option("watch", true).option("resourceVersion", version));
        let mut lines = Box::pin(self.client.request_stream(request).await.unwrap().lines());
        tokio::spawn(async move {
            let mut events = Vec::new();
            loop {
                let line = lines.try_next().await.unwrap().expect("the watch ended early");
                let event: Value = serde_json::from_str(&line).unwrap();
                if event["object"]["metadata"]["name"] == LAST {
                    return events;
                }
                events.push(event);
            }
        })
    }

    fn request(&self, step: &Step) -> http::Request<Vec<u8>> {
        let encode = |text: String| String::from_iter(text.bytes().map(|byte| format!("%{byte:02X}")));
        let query = step.query.iter().map(|(name, value)| format!("{name}={}", encode(self.fill(value))));
        let uri = format!("{}?{}", self.fill(&step.path), Vec::from_iter(query).join("&"));
        let request = http::Request::builder().method(step.method).uri(uri);
        let request = self.impersonates.iter().fold(request, |it, user| it.header("impersonate-user", user));
        let request = request.header("content-type", step.media).header("accept", step.accept);
        request.header("user-agent", "differential").body(self.fill(&step.body).into_bytes()).unwrap()
    }

    fn fill(&self, mut text: &str) -> String {
        let mut filled = String::new();
        while let Some((before, (name, after))) =
            text.split_once('<').and_then(|(a, b)| Some((a, b.split_once('>')?)))
        {
            let unseen = match name.split(' ').next() {
                Some("uid") => "no-such-uid",
                Some("continue") => "",
                _ => "1",
            };
            filled.extend([before, self.known.get(name).map_or(unseen, String::as_str)]);
            text = after;
        }
        filled + text
    }

    fn remember(&mut self, step: &Step, body: &Value) {
        let meta = &body["metadata"];
        let kind = match body["kind"].as_str().unwrap_or_default().trim_end_matches("List") {
            "PartialObjectMetadata" if step.path.contains("/gadgets") => "Gadget",
            "PartialObjectMetadata" => "ConfigMap",
            kind => kind,
        };
        if let Some(token) = meta["continue"].as_str().filter(|token| !token.is_empty()) {
            self.known.insert(format!("continue {kind}"), token.to_owned());
        }
        if let [Some(name), Some(uid), Some(version)] =
            ["name", "uid", "resourceVersion"].map(|it| meta[it].as_str())
        {
            self.known.insert(format!("uid {kind}/{name}"), uid.to_owned());
            let earlier = self.known.insert(format!("version {kind}/{name}"), version.to_owned());
            let earlier = earlier.filter(|it| it != version);
            self.known.extend(earlier.map(|it| (format!("stale {kind}/{name}"), it)));
        }
    }

    pub fn mask(&mut self, body: &mut Value) {
        let Some(items) = body.get_mut("items") else { return self.mask_object(body) };
        // An empty list of metadata may have null for its items.
        *items = json!(items.as_array().unwrap_or(&Vec::new()));
        for item in items.as_array_mut().unwrap() {
            // A real server leaves these out of a list of a built-in kind.
            item.as_object_mut().unwrap().retain(|field, _| field != "apiVersion" && field != "kind");
            self.mask_object(item);
        }
        let meta = &body["metadata"];
        let goes_on = meta["continue"].as_str().is_some_and(|token| !token.is_empty());
        body["metadata"] = json!({ "continue": goes_on, "remainingItemCount": meta["remainingItemCount"] });
    }

    fn mask_object(&mut self, object: &mut Value) {
        if let Some(uid) = object.pointer_mut("/details/uid") {
            self.alias(uid);
        }
        let Some(meta) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
        if !self.compares_writes {
            meta.retain(|field, _| field != "resourceVersion" && field != "managedFields");
        }
        if let Some(prefix) = meta.get("generateName").and_then(Value::as_str) {
            let suffix = meta["name"].as_str().and_then(|name| name.strip_prefix(prefix));
            meta["name"] = json!({ "length of the suffix": suffix.map(str::len) });
        }
        for (field, value) in meta {
            match field.as_str() {
                "uid" | "resourceVersion" => self.alias(value),
                "creationTimestamp" | "deletionTimestamp" => *value = json!("a time"),
                "ownerReferences" => {
                    value.as_array_mut().unwrap().iter_mut().for_each(|it| self.alias(&mut it["uid"]));
                }
                "managedFields" => *value = self.ownership(value),
                _ => {}
            }
        }
    }

    /// Who owns what, without the times and the order that follows from them.
    fn ownership(&self, managed_fields: &Value) -> Value {
        let entries = managed_fields.as_array().unwrap().iter().map(|entry| {
            let mut fields = entry["fieldsV1"].to_string();
            for (placeholder, uid) in self.known.iter().filter(|(it, _)| it.starts_with("uid Secret/")) {
                fields = fields.replace(uid, placeholder);
            }
            let who =
                ["manager", "operation", "subresource"].map(|it| entry[it].as_str().unwrap_or_default());
            (who.join(" "), serde_json::from_str::<Value>(&fields).unwrap())
        });
        entries.collect()
    }

    fn alias(&mut self, value: &mut Value) {
        let next = self.aliases.len();
        let original = self.first_version(value.as_str().unwrap()).to_owned();
        *value = json!(*self.aliases.entry(original).or_insert(next));
    }
}

/// Where two answers differ. Errors may be worded differently.
pub fn differences(at: &str, real: &Value, embedded: &Value) -> Vec<String> {
    match (real, embedded) {
        _ if real == embedded || at == ".message" => Vec::new(),
        (Value::Object(a), Value::Object(b)) => {
            let fields = a.keys().chain(b.keys().filter(|field| !a.contains_key(*field)));
            let absent = json!("(absent)");
            let compare = |field| {
                differences(
                    &format!("{at}.{field}"),
                    a.get(field).unwrap_or(&absent),
                    b.get(field).unwrap_or(&absent),
                )
            };
            fields.flat_map(compare).collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            let pairs = a.iter().zip(b).enumerate();
            pairs.flat_map(|(index, (a, b))| differences(&format!("{at}[{index}]"), a, b)).collect()
        }
        _ => vec![format!("{at}: real {real}, embedded {embedded}")],
    }
}

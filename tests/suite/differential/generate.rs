//! Random requests. They depend on the seed alone, never on an answer.
//!
//! Owners are Secrets that no request deletes, and a delete in the foreground or with orphaning is a dry run: a real
//! garbage collector acts when it pleases. The scripts cover it.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    gadget,
    step::{APPLY, JSON_PATCH, MERGE, METADATA, METADATA_LIST, STRATEGIC, Step},
};

pub const GADGETS: &str = "/apis/differential.example.com/v1/namespaces/<ns>/gadgets";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/<ns>/configmaps";
pub const OWNERS: [&str; 2] = ["left", "right"];

const LABEL_SELECTORS: &[&str] = &[
    "tier=a",
    "tier==b",
    "tier!=a",
    "tier",
    "!tier",
    "tier in (a, b)",
    "tier notin (a)",
    "tier=a,example.com/rank",
    "example.com/rank>1",
    "tier=",
    "tier in (a",
    "tier=a b",
    "=a",
    "tier=a,",
    "-bad",
];
const FIELD_SELECTORS: &[&str] = &[
    "metadata.name=a",
    "metadata.name!=b",
    "metadata.name==c,metadata.namespace=<ns>",
    "spec.colour=red",
    "spec.colour!=red",
    "spec.size=1",
    "metadata.name",
];

/// Chooses one request, about one object.
struct Chooser<'a> {
    rng: &'a mut Rng,
    custom: bool,
    name: &'static str,
}

pub fn sequence(seed: u64, length: usize) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed);
    let step = |_| {
        let (custom, name) = (rng.u8(..100) < 60, rng.choice(["a", "a", "a", "b", "b", "c"]).unwrap());
        Chooser { rng: &mut rng, custom, name }.step()
    };
    (0..length).map(step).collect()
}

impl Chooser<'_> {
    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Some of `choices`, in any order.
    fn some<T: Clone>(&mut self, choices: &[T]) -> Vec<T> {
        let mut chosen = Vec::from_iter(choices.iter().filter(|_| self.rng.bool()).cloned());
        self.rng.shuffle(&mut chosen);
        chosen
    }

    fn kind(&self) -> &'static str {
        if self.custom { "Gadget" } else { "ConfigMap" }
    }

    fn collection(&self) -> &'static str {
        if self.custom { GADGETS } else { CONFIG_MAPS }
    }

    fn placeholder(&self, what: &str) -> String {
        format!("<{what} {}/{}>", self.kind(), self.name)
    }

    fn version(&mut self) -> String {
        let what = if self.chance(80) { "version" } else { "stale" };
        self.placeholder(what)
    }

    fn uid(&mut self) -> String {
        if self.chance(75) { self.placeholder("uid") } else { "another-uid".to_owned() }
    }

    fn step(&mut self) -> Step {
        let on_status = self.chance(if self.custom { 25 } else { 2 });
        let path = format!("{}/{}{}", self.collection(), self.name, if on_status { "/status" } else { "" });
        let write = match self.rng.u8(..100) {
            0..5 => return self.maybe_metadata(Step::new("GET", path), METADATA),
            5..14 => return self.list(),
            14..22 => return self.delete(),
            22..36 => return self.create(),
            36..47 => {
                let mut object = self.object(on_status);
                if self.chance(80) {
                    object["metadata"]["resourceVersion"] = json!(self.version());
                }
                Step::new("PUT", path).body(&object)
            }
            47..65 => Step::patch(path, MERGE, &self.merge_patch(on_status)),
            65..75 => Step::patch(path, JSON_PATCH, &self.json_patch()),
            75..81 if !self.custom || self.chance(10) => {
                Step::patch(path, STRATEGIC, &self.merge_patch(false))
            }
            _ => return self.apply(path, on_status),
        };
        self.with_write_options(write)
    }

    fn with_write_options(&mut self, mut step: Step) -> Step {
        match self.rng.u8(..100) {
            0..5 => step = step.option("dryRun", "All"),
            5..9 => step = step.option("fieldValidation", self.pick(&["Strict", "Ignore"])),
            9 => step.body.truncate(step.body.len() - 1),
            10 if self.chance(50) => step.media = "text/plain",
            10 => step = step.option("dryRun", "Some"),
            _ => {}
        }
        if step.media != APPLY && self.chance(30) {
            step = step.option("fieldManager", self.pick(&["one", "two"]));
        }
        self.maybe_metadata(step, METADATA)
    }

    fn maybe_metadata(&mut self, step: Step, accept: &'static str) -> Step {
        if self.chance(8) { Step { accept, ..step } } else { step }
    }

    fn with_selectors(&mut self, mut step: Step) -> Step {
        if self.chance(40) {
            step = step.option("labelSelector", self.pick(LABEL_SELECTORS));
        }
        if self.chance(25) {
            step = step.option("fieldSelector", self.pick(FIELD_SELECTORS));
        }
        step
    }

    fn list(&mut self) -> Step {
        let mut step = self.with_selectors(Step::new("GET", self.collection()));
        if self.chance(60) {
            step = step.option("limit", self.pick(&[1, 1, 2]));
        }
        match self.rng.u8(..100) {
            0..35 => step = step.option("continue", format!("<continue {}>", self.kind())),
            35..38 => step = step.option("continue", "nonsense"),
            _ => {}
        }
        self.maybe_metadata(step, METADATA_LIST)
    }

    fn create(&mut self) -> Step {
        let (mut object, mut step) = (self.object(false), Step::new("POST", self.collection()));
        if self.chance(3) {
            step.path = step.path.replace("<ns>", "<ns>-missing");
        }
        if self.chance(4) {
            // Stored, the two servers' names would sort differently.
            object["metadata"]["name"].take();
            object["metadata"]["generateName"] = json!(self.pick(&["made-", "Made-"]));
            return step.body(&object).option("dryRun", "All");
        }
        self.with_write_options(step.body(&object))
    }

    fn apply(&mut self, path: String, on_status: bool) -> Step {
        let mut step = Step::patch(path, APPLY, &self.object(on_status));
        if self.chance(98) {
            step = step.option("fieldManager", self.pick(&["one", "one", "two"]));
        }
        if self.chance(50) {
            step = step.option("force", true);
        }
        self.with_write_options(step)
    }

    fn delete(&mut self) -> Step {
        if self.chance(8) {
            return self.with_selectors(Step::new("DELETE", self.collection()));
        }
        let options = match self.rng.u8(..100) {
            0..15 => json!({ "preconditions": { "uid": self.uid() } }),
            15..30 => json!({ "preconditions": { "resourceVersion": self.version() } }),
            30..40 => json!({ "propagationPolicy": self.pick(&["Background", "Background", "Sideways"]) }),
            40..50 => {
                json!({ "propagationPolicy": self.pick(&["Foreground", "Orphan", "Background"]), "dryRun": ["All"] })
            }
            _ => json!({}),
        };
        Step::new("DELETE", format!("{}/{}", self.collection(), self.name)).body(&options)
    }

    fn object(&mut self, on_status: bool) -> Value {
        let mut object = self.fields(on_status);
        object["apiVersion"] = json!(if self.custom { gadget::API_VERSION } else { "v1" });
        object["kind"] = json!(self.kind());
        object["metadata"]["name"] = json!(self.name);
        self.spoil(object)
    }

    fn merge_patch(&mut self, on_status: bool) -> Value {
        let mut patch = self.fields(on_status);
        let removable: &[&str] = if self.custom {
            &[
                "spec",
                "spec/size",
                "spec/mode",
                "spec/note",
                "spec/ports",
                "spec/env/x",
                "status",
                "status/phase",
            ]
        } else {
            &["data", "data/x", "data/y"]
        };
        let metadata =
            ["metadata/finalizers", "metadata/labels", "metadata/labels/tier", "metadata/ownerReferences"];
        for paths in [removable, &metadata] {
            if self.chance(30) {
                *self.pick(paths).split('/').fold(&mut patch, |value, field| &mut value[field]) = Value::Null;
            }
        }
        let mut patch = self.spoil(patch);
        if on_status {
            // Not implemented: for want of a schema, a real server prunes the whole status.
            patch.as_object_mut().unwrap().remove("apiVersion");
        }
        patch
    }

    fn json_patch(&mut self) -> Value {
        let mut targets = vec![
            ("/metadata/finalizers", json!(["example.com/one"])),
            ("/metadata/finalizers/0", json!("example.com/one")),
            ("/metadata/finalizers/-", json!("example.com/two")),
            ("/metadata/labels", json!({ "tier": "b" })),
            ("/metadata/labels/example.com~1rank", json!("2")),
            ("/metadata/resourceVersion", json!(self.version())),
        ];
        let mut texts = vec!["/metadata/labels/tier", "/metadata/annotations/note"];
        if self.custom {
            targets.extend([
                ("/spec", self.spec()),
                ("/spec/size", json!(self.rng.u8(..11))),
                ("/spec/args/1", json!("x")),
                ("/spec/args/-1", json!("y")),
                ("/spec/unknown", json!(1)),
                ("/status", self.status()),
            ]);
            texts.extend(["/spec/mode", "/spec/colour"]);
        } else {
            targets.extend([("/data", self.texts()), ("/data/x", json!("1")), ("/data/y", json!("2"))]);
            texts.extend(["/data/x", "/data/y"]);
        }
        let count = self.pick(&[0, 1, 1, 1, 1, 2]);
        let operation = |_| {
            let (path, value) = self.pick(&targets);
            match self.rng.u8(..100) {
                0..40 => json!({ "op": "add", "path": path, "value": value }),
                40..55 => json!({ "op": "replace", "path": path, "value": value }),
                55..72 => json!({ "op": "remove", "path": path }),
                72..82 => json!({ "op": "test", "path": path, "value": value }),
                82..88 => json!({ "op": "test", "path": path, "value": null }),
                _ => {
                    json!({ "op": self.pick(&["copy", "move", "copy", "swap"]), "from": self.pick(&texts), "path": self.pick(&texts) })
                }
            }
        };
        (0..count).map(operation).collect()
    }

    /// The content of an object, or of a patch.
    fn fields(&mut self, on_status: bool) -> Value {
        let mut object = json!({ "metadata": self.metadata() });
        if !self.custom && self.chance(70) {
            object["data"] = self.texts();
        }
        if self.custom && self.chance(if on_status { 20 } else { 80 }) {
            object["spec"] = self.spec();
        }
        if self.custom && self.chance(if on_status { 90 } else { 15 }) {
            object["status"] = self.status();
        }
        object
    }

    /// A map of about `percent` of `fields`.
    fn sample<const N: usize>(&mut self, percent: u8, fields: [(&str, Value); N]) -> Value {
        fields.into_iter().filter(|_| self.chance(percent)).collect()
    }

    fn metadata(&mut self) -> Value {
        let labels = [
            ("tier", json!(self.pick(&["a", "b", ""]))),
            ("example.com/rank", json!(self.pick(&["1", "2"]))),
        ];
        let owner = |name| {
            let uid = format!("<uid Secret/{name}>");
            json!({ "apiVersion": "v1", "kind": "Secret", "name": name, "uid": uid, "controller": self.chance(35) })
        };
        let owners = OWNERS.map(owner);
        let fields = [
            ("labels", self.sample(60, labels)),
            ("annotations", json!({ "note": self.pick(&["p", "q"]) })),
            ("finalizers", json!(self.some(&["example.com/one", "example.com/two", "example.com/three"]))),
            ("ownerReferences", json!(self.some(&owners))),
        ];
        let mut metadata = self.sample(30, fields);
        if self.chance(8) {
            metadata["uid"] = json!(self.uid());
        }
        if self.chance(10) {
            metadata["resourceVersion"] = json!(self.version());
        }
        metadata
    }

    fn texts(&mut self) -> Value {
        let fields = ["x", "y", "z"].map(|key| (key, json!(self.pick(&["1", "2"]))));
        self.sample(50, fields)
    }

    fn spec(&mut self) -> Value {
        let ports = ["http", "grpc", "dns"].map(|name| {
            let fields = [("port", json!(self.rng.u8(..2))), ("host", json!("h"))];
            let mut port = self.sample(50, fields);
            port["name"] = json!(name);
            port
        });
        let limits = [("cpu", json!(self.rng.u8(..2))), ("memory", json!(self.rng.u8(..2)))];
        let extra =
            [("map", self.texts()), ("list", json!(self.some(&[1, 2]))), ("flag", json!(self.rng.bool()))];
        let fields = [
            ("size", json!(self.rng.u8(..3))),
            ("colour", json!(self.pick(&["red", "green"]))),
            ("mode", json!(self.pick(&["auto", "manual"]))),
            ("note", json!(self.pick(&[Some("hi"), None]))),
            ("args", json!(self.some(&["x", "y"]))),
            ("tags", json!(self.some(&["p", "q", "r"]))),
            ("ports", json!(self.some(&ports))),
            ("limits", self.sample(60, limits)),
            ("env", self.texts()),
            ("selector", self.texts()),
            ("extra", self.sample(50, extra)),
        ];
        self.sample(25, fields)
    }

    fn status(&mut self) -> Value {
        let conditions =
            ["Ready", "Synced"].map(|name| json!({ "type": name, "status": self.pick(&["True", "False"]) }));
        let fields = [
            ("phase", json!(self.pick(&["Up", "Down"]))),
            ("observedGeneration", json!(self.rng.u8(..2))),
            ("conditions", json!(self.some(&conditions))),
        ];
        self.sample(55, fields)
    }

    /// Now and then, sets a field to what is wrong, unknown or not the client's to set.
    fn spoil(&mut self, mut object: Value) -> Value {
        let mut mistakes = vec![
            ("metadata/name", json!("Not_Valid")),
            ("metadata/namespace", json!("elsewhere")),
            ("metadata/labels", json!({ "bad key": "a" })),
            ("metadata/labels", json!({ "tier": "-a" })),
            ("metadata/labels", json!({ "tier": 1 })),
            ("metadata/annotations", json!({ "a/b/c": "x" })),
            ("metadata/finalizers", json!(["bare"])),
            ("metadata/finalizers", json!(["Example.com/one"])),
            (
                "metadata/ownerReferences",
                json!([{ "apiVersion": "v1", "kind": "Secret", "name": "", "uid": "u" }]),
            ),
            ("metadata/generation", json!(40)),
            ("metadata/creationTimestamp", json!("2020-01-01T00:00:00Z")),
            ("metadata/deletionTimestamp", json!("2020-01-01T00:00:00Z")),
            ("metadata/managedFields", json!([{}])),
            ("metadata/unknown", json!(1)),
        ];
        if self.custom {
            mistakes.extend([
                ("apiVersion", json!("differential.example.com/v2")),
                ("kind", json!("Other")),
                ("unknown", json!(1)),
                ("spec/unknown", json!({ "deep": 1 })),
                ("spec/size", json!(10)),
                ("spec/size", json!("big")),
                ("spec/size", Value::Null),
                ("spec/mode", Value::Null),
                ("spec/colour", json!("mauve")),
                ("spec/note", json!("too long")),
                ("spec/tags", json!(["p", "p"])),
                ("spec/ports", json!([{ "port": 1 }])),
                ("spec/ports", json!([{ "name": "http" }, { "name": "http" }])),
                ("spec/ports", json!([{ "name": "http", "unknown": 1 }])),
                ("status/unknown", json!(1)),
                ("status/phase", json!(1)),
                ("status/conditions", json!([{ "type": "Ready" }])),
            ]);
        }
        if self.chance(18) {
            let (path, value) = self.pick(&mistakes);
            *path.split('/').fold(&mut object, |value, field| &mut value[field]) = value;
        }
        object
    }
}

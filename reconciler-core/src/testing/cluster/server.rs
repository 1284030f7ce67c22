//! The server's state, and which code serves which request.

use std::sync::Arc;

use http::Method;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    DEFAULT_NAMESPACE, admission,
    catalog::{Catalog, Kind, NAMESPACES},
    discovery,
    managers::Managers,
    object::Object,
    refusal::{Refusal, Result},
    reply::{Reply, View},
    request::{Call, Path, Route},
    store::{Key, Store, Stored},
};
use crate::clock::Clock;

/// From the Unix epoch to 2025-01-01, when every cluster starts.
const START: SignedDuration = SignedDuration::from_secs(1_735_689_600);

pub(super) struct Server {
    pub(super) catalog: Catalog,
    pub(super) store: Store,
    clock: Clock,
    serial: u64,
}

/// What a request is about. `namespace` and `name` are empty where its path has none.
pub(super) struct Target<'a> {
    pub(super) kind: Arc<Kind>,
    pub(super) namespace: &'a str,
    pub(super) name: &'a str,
    pub(super) part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Main,
    Status,
}

impl Target<'_> {
    pub(super) fn key(&self) -> Key {
        Key::new(&self.kind.resource, self.namespace, self.name)
    }

    pub(super) fn view(&self, call: &Call) -> View {
        View { kind: Arc::clone(&self.kind), metadata_only: call.metadata_only }
    }

    pub(super) fn not_found(&self) -> Refusal {
        Refusal::not_found(&self.kind, self.name)
    }
}

impl Server {
    pub(super) fn new() -> Self {
        let clock = Clock::starting_at(Timestamp::UNIX_EPOCH + START);
        let mut server = Self { catalog: Catalog::new(), store: Store::new(), clock, serial: 0 };
        server.ensure_namespace(DEFAULT_NAMESPACE);
        server
    }

    pub(super) fn serve(&mut self, call: &Call) -> Result<Reply> {
        let path = match call.route()? {
            Route::Discovery { group, version } if call.method == Method::GET => {
                return discovery::resources(&self.catalog, group, version);
            }
            Route::Discovery { .. } => return Err(Refusal::method_not_allowed()),
            Route::Resource(path) if discovery::is_review(&path) => return discovery::review(&path, call),
            Route::Resource(path) => path,
        };
        let target = self.resolve(&path)?;
        let spans_namespaces = target.kind.namespaced == Some(true) && target.namespace.is_empty();
        let mut warnings = Vec::new();
        let reply = match (call.method, target.name, target.part) {
            (&Method::GET, "", _) if call.flag("watch") => self.watch(&target, call),
            (&Method::GET, "", _) => self.list(&target, call),
            _ if spans_namespaces => Err(Refusal::method_not_allowed()),
            (&Method::GET, ..) => self.read(&target, call),
            (&Method::POST, "", _) => self.post(&target, call, &mut warnings),
            (&Method::DELETE, "", _) => self.delete_collection(&target, call),
            (_, "", _) => Err(Refusal::method_not_allowed()),
            (&Method::PUT, ..) => self.put(&target, call, &mut warnings),
            (&Method::PATCH, ..) => self.patch(&target, call, &mut warnings),
            (&Method::DELETE, _, Part::Main) => self.delete(&target, call),
            _ => Err(Refusal::method_not_allowed()),
        };
        self.collect_garbage();
        Ok(reply.unwrap_or_else(Refusal::into_reply).warning(warnings))
    }

    fn resolve<'a>(&self, path: &Path<'a>) -> Result<Target<'a>> {
        let kind = self.catalog.find(path.group, path.version, path.plural)?;
        let in_scope = match kind.namespaced {
            Some(true) => !path.namespace.is_empty() || path.name.is_empty(),
            Some(false) => path.namespace.is_empty(),
            None => true,
        };
        if !in_scope {
            return Err(Refusal::no_such_path());
        }
        let part = match path.subresource {
            "" => Part::Main,
            "status" if kind.has_status => Part::Status,
            "status" if kind.is_builtin() => return Err(Refusal::no_such_path()),
            "status" => return Err(Refusal::not_found(&kind, path.name)),
            other => return Err(Refusal::unimplemented(format_args!("the subresource {other}"))),
        };
        Ok(Target { kind, namespace: path.namespace, name: path.name, part })
    }

    pub(super) fn get(&self, target: &Target) -> Result<Arc<Stored>> {
        self.store.get(&target.key()).ok_or_else(|| target.not_found())
    }

    pub(super) fn seed(&mut self, kind: &Kind, namespaced: bool, mut object: Value) -> Result<()> {
        if object.name().is_empty() || object.name().contains('/') || object.namespace().contains('/') {
            return Err(Refusal::bad_request("it needs a name, and no slash in its name or namespace"));
        }
        if !kind.namespaced.unwrap_or(namespaced) {
            object.meta_mut().unset("namespace");
        } else if object.namespace().is_empty() {
            object.meta_mut().set("namespace", DEFAULT_NAMESPACE);
        }
        if !object.namespace().is_empty() {
            self.ensure_namespace(object.namespace());
        }
        if kind.has_generation && object.meta().get("generation").is_none() {
            object.meta_mut().set("generation", 1);
        }
        self.identify(&mut object);
        admission::complete(&kind.resource, &mut object);
        let managers = object.meta_mut().unset("managedFields").as_ref().and_then(Managers::parse);
        let key = Key::new(&kind.resource, object.namespace(), object.name());
        self.catalog.learn(kind, &object)?;
        self.store.put(Stored::new(key, object, managers.unwrap_or_default()));
        self.store.forget_uncollected();
        Ok(())
    }

    fn ensure_namespace(&mut self, name: &str) {
        let key = Key::new(NAMESPACES, "", name);
        if self.store.get(&key).is_none() {
            let mut namespace =
                json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
            self.identify(&mut namespace);
            admission::complete(NAMESPACES, &mut namespace);
            self.store.put(Stored::new(key, namespace, Managers::default()));
        }
    }

    /// Gives `object` a UID and a time of creation, unless it has them.
    pub(super) fn identify(&mut self, object: &mut Value) {
        let meta = object.meta_mut();
        if meta.text("uid").is_empty() {
            meta.set("uid", format!("00000000-0000-4000-8000-{:012x}", self.next_serial()));
        }
        if meta.text("creationTimestamp").is_empty() {
            meta.set("creationTimestamp", self.now());
        }
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// The time in whole seconds, as metadata holds it.
    pub(super) fn now(&self) -> String {
        format!("{:.0}", self.clock.now())
    }
}

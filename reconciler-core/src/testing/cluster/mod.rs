//! An API server inside the process.
//!
//! A request is served in one step under one lock, garbage collection included. Nothing runs between requests, so
//! the same requests always give the same answers.
//!
//! The folders are layers, and each imports only from those before it: `protocol`, `schema`, `kinds`, `merge`,
//! `rules`, `storage`, `server`.

mod direct;
mod kinds;
mod merge;
mod operators;
mod protocol;
mod rules;
mod schema;
mod server;
mod storage;

use std::{any::TypeId, fmt, sync::Arc, time::Duration};

use http_body_util::BodyExt;
use k8s_openapi::{
    NamespaceResourceScope, api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Client, Resource, client::Body};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;

use self::{
    kinds::catalog::Catalog,
    protocol::{
        object::Object,
        refusal::Refusal,
        request::{Call, DEFAULT_NAMESPACE},
    },
    rules::rbac::User,
    server::{reply::Reply, state::Server},
    storage::store::Contents,
};

/// How long a read waits for a `resourceVersion` that the server has not reached.
const PATIENCE: Duration = Duration::from_secs(3);

/// A Kubernetes API server in memory, for tests and first runs.
///
/// Any kind is served without set-up. What is not implemented answers `501` with a message that says so.
/// UIDs, generated names and versions come from counters and time is tokio's, so a run can be replayed.
/// Clones share one cluster.
///
/// ```
/// use k8s_openapi::api::core::v1::Namespace;
/// use kube::Api;
/// use reconciler_core::testing::Cluster;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> kube::Result<()> {
/// let cluster = Cluster::new();
/// let default = Api::<Namespace>::all(cluster.client()).get("default").await?;
/// assert!(default.metadata.uid.is_some());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Cluster {
    server: Arc<Mutex<Server>>,
}

impl Cluster {
    /// A cluster that holds only the namespace `default`.
    pub fn new() -> Self {
        Self { server: Arc::new(Mutex::new(Server::new(false))) }
    }

    /// Like [`new`](Self::new), but as exacting as a real cluster. A kind or a version that is not installed is a
    /// 404. Built-in objects get their defaults and canonical quantities, lose unknown fields, and are refused for
    /// what they lack or may not change.
    pub fn strict() -> Self {
        Self { server: Arc::new(Mutex::new(Server::new(true))) }
    }

    /// A client whose default namespace is `default`. It keeps the cluster alive.
    ///
    /// # Panics
    /// Outside a tokio runtime, which every [`Client`] needs.
    pub fn client(&self) -> Client {
        self.connect(User::Admin, DEFAULT_NAMESPACE)
    }

    /// A client that may do what `rules` grant, in every namespace. Anything else is `403 Forbidden`.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn client_with_rules(&self, rules: impl IntoIterator<Item = PolicyRule>) -> Client {
        let rules = rules.into_iter().map(|rule| serde_json::json!(rule));
        self.connect(User::WithRules(rules.collect()), DEFAULT_NAMESPACE)
    }

    /// The client of a Pod in `namespace` that runs as `service_account`. It may do what the cluster's roles and
    /// bindings grant that account at the time of each request.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn client_as(&self, namespace: &str, service_account: &str) -> Client {
        let user = User::ServiceAccount { namespace: namespace.to_owned(), name: service_account.to_owned() };
        self.connect(user, namespace)
    }

    fn connect(&self, user: User, namespace: &str) -> Client {
        let (cluster, user) = (self.clone(), Arc::new(user));
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let (server, user) = (Arc::clone(&cluster.server), Arc::clone(&user));
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await?.to_bytes();
                let serve = || {
                    let reply = Call::parse(&head, &body).and_then(|call| server.lock().serve(&user, &call));
                    reply.unwrap_or_else(Reply::from)
                };
                let mut reply = serve();
                if reply.is_too_early() {
                    tokio::time::sleep(PATIENCE).await;
                    reply = serve();
                }
                Ok::<_, kube::Error>(reply.into_response(server))
            }
        });
        Client::new(service, namespace)
    }

    /// Installs `crd`, or replaces the one of that name. From now on it decides its kind's scope, status
    /// subresource, pruning, defaults and validation. Creating it through the API does the same.
    ///
    /// # Panics
    /// If `crd` is invalid.
    #[track_caller]
    pub fn register(&self, crd: CustomResourceDefinition) {
        self.seed_as::<CustomResourceDefinition>(serde_json::to_value(crd));
    }

    /// Applies each YAML document in `manifests`, as an administrator would, and creates the namespaces that they are
    /// in. With an operator's own manifests, [`client_as`](Self::client_as) then has the rights of its Pod.
    ///
    /// # Panics
    /// If a document cannot be read, or is refused.
    #[track_caller]
    pub fn install(&self, manifests: &str) {
        let installed = self.server.lock().install(manifests);
        if let Err(refusal) = installed {
            panic!("cannot install these manifests: {refusal}");
        }
    }

    /// Stores `object` as given, with its status, `uid`, `generation` and `deletionTimestamp`, in place of any
    /// object of that name. Nothing is pruned, validated or garbage-collected.
    ///
    /// It gets a new `resourceVersion` and, where it has none, a `uid`, a `creationTimestamp`, a `generation`
    /// and the namespace `default`. Its namespace is created if need be.
    ///
    /// # Panics
    /// If `object` has no name or does not serialize, or its CRD was deleted or does not serve its version.
    #[track_caller]
    pub fn seed<K>(&self, object: &K)
    where
        K: Resource<DynamicType = ()> + Serialize + 'static,
    {
        self.seed_as::<K>(serde_json::to_value(object));
    }

    #[track_caller]
    fn seed_as<K: Resource<DynamicType = ()> + 'static>(&self, object: serde_json::Result<Value>) {
        let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let seeded = object.map_err(Refusal::bad_request).and_then(|mut object| {
            object.set("apiVersion", K::api_version(&()));
            object.set("kind", K::kind(&()));
            let mut server = self.server.lock();
            let kind = server.catalog.find(&K::group(&()), &K::version(&()), &K::plural(&()))?;
            server.seed(&kind, namespaced, object)
        });
        if let Err(refusal) = seeded {
            panic!("cannot store this {}: {refusal}", K::kind(&()));
        }
    }

    /// Every object, namespaces, CRDs and events included, without `managedFields`. Objects of one kind are
    /// together, ordered by `<namespace>/<name>`.
    pub fn objects(&self) -> Vec<Value> {
        self.server.lock().store.under("").map(|stored| stored.value.clone()).collect()
    }

    /// Ends every open watch and forgets history: a watch or a paged list that resumes from any version seen
    /// so far gets `410 Gone`, and has to list again.
    pub fn compact(&self) {
        self.server.lock().store.compact();
    }

    /// A backup of etcd, for [`restore`](Self::restore).
    pub fn snapshot(&self) -> Snapshot {
        let server = self.server.lock();
        Snapshot { contents: server.store.contents(), catalog: server.catalog.clone() }
    }

    /// Restores etcd from `snapshot` and restarts the API server: objects, CRDs and the `resourceVersion` go
    /// back, and open watches end.
    ///
    /// Nothing tells a client of it. A watch that resumes from a version of the lost future is accepted, and
    /// stays silent until the cluster has passed that version again.
    pub fn restore(&self, snapshot: &Snapshot) {
        let mut server = self.server.lock();
        server.store.restore(snapshot.contents.clone());
        server.catalog = snapshot.catalog.clone();
    }
}

/// All that a [`Cluster`] held at one moment.
#[derive(Clone)]
pub struct Snapshot {
    contents: Contents,
    catalog: Catalog,
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

impl Default for Cluster {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").finish_non_exhaustive()
    }
}

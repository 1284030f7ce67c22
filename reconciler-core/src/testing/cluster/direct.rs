//! The cluster without a client. These calls do not yield, so no other task can come between two of them.

use serde_json::Value;

use super::{
    Cluster,
    kinds::convert::{CORE_EVENTS, EVENTS, convert},
    protocol::request::Call,
    rules::rbac::User,
    server::reply::Reply,
    storage::stored::Key,
};

impl Cluster {
    /// Rises with each change.
    pub(in crate::testing) fn revision(&self) -> u64 {
        self.server.lock().store.revision()
    }

    /// Reads one object of `resource`, which is `<plural>.<group>`.
    pub(in crate::testing) fn inspect<T>(
        &self,
        resource: &str,
        namespace: Option<&str>,
        name: &str,
        read: impl FnOnce(&Value) -> T,
    ) -> Option<T> {
        let stored = self.server.lock().store.get(&Key::new(resource, namespace.unwrap_or_default(), name));
        stored.map(|stored| read(&stored.value))
    }

    /// Reads every object of `resource`.
    pub(in crate::testing) fn inspect_all<T>(&self, resource: &str, read: impl Fn(&Value) -> T) -> Vec<T> {
        let (collection, event_form) = match resource {
            CORE_EVENTS => (EVENTS, Some("v1")),
            EVENTS => (EVENTS, Some("events.k8s.io/v1")),
            other => (other, None),
        };
        let stored: Vec<_> = self.server.lock().store.under(&Key::prefix(collection, "")).cloned().collect();
        let objects = stored.iter().map(|stored| match event_form {
            Some(api_version) => read(&stored.edited(|event| convert(EVENTS, event, api_version)).value),
            None => read(&stored.value),
        });
        objects.collect()
    }

    /// Serves a write. The error is the server's message.
    pub(in crate::testing) fn write(&self, request: http::Request<Vec<u8>>) -> Result<(), String> {
        let (head, body) = request.into_parts();
        let reply = Call::parse(&head, &body).and_then(|call| self.server.lock().serve(&User::Admin, &call));
        match reply.unwrap_or_else(Reply::from) {
            Reply::Json { code, body, .. } if !code.is_success() => {
                let status: Value = serde_json::from_slice(&body).unwrap_or_default();
                Err(status["message"].as_str().unwrap_or(code.as_str()).to_owned())
            }
            _ => Ok(()),
        }
    }
}

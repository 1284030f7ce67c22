//! Kinds that no declaration names. Each is watched from its first use until no object's last pass has used it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use kube::{core::GroupVersionKind, discovery};
use parking_lot::Mutex;

use super::{Declared, Env, SourceId, Tie};
use crate::{
    api::{DEADLINE, Endpoint, Kind, ObjectKey, within},
    failures::{misuse, step_failure},
    outcome::Failure,
    source::{Scope, Source},
};

type Listen = dyn Fn(SourceId, &Source) + Send + Sync;

#[derive(Default)]
pub(crate) struct OnDemand {
    sources: Mutex<Sources>,
    listen: OnceLock<Box<Listen>>,
}

#[derive(Default)]
struct Sources {
    by_id: BTreeMap<SourceId, Arc<Declared>>,
    /// No id is given out twice, as notices and receipts outlive their source.
    made: usize,
    /// Those that nobody listens to yet.
    unheard: BTreeSet<SourceId>,
}

impl OnDemand {
    /// `listen` is shown each source that is made from now on, before its first read.
    pub(crate) fn on_each(&self, listen: impl Fn(SourceId, &Source) + Send + Sync + 'static) {
        self.listen.get_or_init(|| Box::new(listen));
    }

    pub(crate) fn get(&self, id: SourceId) -> Option<Arc<Declared>> {
        self.sources.lock().by_id.get(&id).cloned()
    }

    /// Those that the pass on `reader`, or its last, has used.
    pub(crate) fn used_by(&self, reader: &ObjectKey) -> Vec<(SourceId, Arc<Declared>)> {
        let sources = self.sources.lock();
        let used = sources.by_id.iter().filter(|(_, declared)| declared.source.is_read_by(reader));
        used.map(|(id, declared)| (*id, declared.clone())).collect()
    }

    fn listen_to(&self, id: SourceId, source: &Source) {
        let mut sources = self.sources.lock();
        if sources.unheard.remove(&id) {
            self.listen.get().iter().for_each(|listen| listen(id, source));
        }
    }

    pub(super) fn end_pass(&self, reader: &ObjectKey) {
        let Sources { by_id, unheard, .. } = &mut *self.sources.lock();
        by_id.retain(|_, declared| {
            declared.source.end_pass(reader);
            // A running pass may be about to read it.
            declared.source.has_readers() || Arc::strong_count(declared) > 1
        });
        unheard.retain(|id| by_id.contains_key(id));
    }
}

impl Sources {
    fn find(&self, wanted: &GroupVersionKind) -> Option<(SourceId, Arc<Declared>)> {
        self.by_id.iter().find(|(_, it)| it.source.kind().is(wanted)).map(|(id, it)| (*id, it.clone()))
    }
}

impl Env {
    /// An owned source of this kind in the controller's namespaces, once its first list has been tried.
    pub(crate) async fn demand(
        &self,
        reader: &ObjectKey,
        wanted: &GroupVersionKind,
    ) -> Result<(SourceId, Arc<Declared>), Failure> {
        let known = self.on_demand.sources.lock().find(wanted);
        let (id, declared) = match known {
            Some(known) => known,
            None => self.add_source(wanted, self.discover(wanted).await?)?,
        };
        declared.source.tried().await;
        // Only now, or the list that the pass has waited for would wake it again.
        self.on_demand.listen_to(id, &declared.source);
        // Even if the hook reads nothing, so that the next pass needs no new list.
        declared.source.keep_for(reader);
        Ok((id, declared))
    }

    async fn discover(&self, wanted: &GroupVersionKind) -> Result<Kind, Failure> {
        let name = format!("{} of {}", wanted.kind, wanted.api_version());
        // They come from a spec, and go into a path.
        let is_plain = |text: &str| {
            text.split('.').all(|part| {
                !part.is_empty() && !part.contains(|c: char| !c.is_ascii_alphanumeric() && c != '-')
            })
        };
        if !is_plain(&wanted.version) || !wanted.group.is_empty() && !is_plain(&wanted.group) {
            return Err(Failure::from(format!("{name:?} is no kind")).reason("KindUnavailable").permanent());
        }
        let found = within(DEADLINE, discovery::pinned_kind(&self.primary.endpoint.client, wanted)).await;
        let (resource, capabilities) =
            found.map_err(|error| step_failure(format!("find the kind {name}"), "KindUnavailable", error))?;
        Ok(Kind::dynamic(resource, &capabilities.scope))
    }

    fn add_source(
        &self,
        wanted: &GroupVersionKind,
        kind: Kind,
    ) -> Result<(SourceId, Arc<Declared>), Failure> {
        let mut sources = self.on_demand.sources.lock();
        if let Some(meanwhile) = sources.find(wanted) {
            return Ok(meanwhile);
        }
        let endpoint = Endpoint { kind: kind.clone(), keeps_managers: true, ..self.primary.endpoint.clone() };
        let source = self.primary.sibling(endpoint, Scope::all(kind));
        let source = source.ok_or_else(|| misuse("other kinds need our own controller: use `run`"))?;
        let id = self.declared.len() + sources.made;
        sources.made += 1;
        sources.unheard.insert(id);
        let declared = Arc::new(Declared {
            source,
            owned: true,
            tie: Tie::Controlled,
            adopts: false,
            recreates: false,
            indexes: Vec::new(),
        });
        sources.by_id.insert(id, declared.clone());
        Ok((id, declared))
    }
}

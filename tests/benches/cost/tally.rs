//! How far the objects have come, by a watch of the driver's own.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use reconciler_core::Object;
use reconciler_tests::Namespaced;
use tokio::{sync::watch, task::JoinSet, time::timeout};

const STUCK: Duration = Duration::from_secs(300);

/// Counts the objects by their `State`.
pub struct Tally<State> {
    counts: watch::Receiver<BTreeMap<State, usize>>,
    _observer: JoinSet<()>,
}

impl<State: Clone + Ord + Send + Sync + 'static> Tally<State> {
    pub fn new<K: Namespaced + Object>(api: Api<K>, state_of: fn(&K) -> State) -> Self {
        let (sender, counts) = watch::channel(BTreeMap::new());
        Self { counts, _observer: JoinSet::from_iter([observe(api, state_of, sender)]) }
    }

    /// Waits until `count` objects are in a state that is `wanted`.
    pub async fn until(&mut self, count: usize, wanted: impl Fn(&State) -> bool) -> Result<()> {
        let matching = |counts: &BTreeMap<State, usize>| -> usize {
            counts.iter().filter(|(state, _)| wanted(state)).map(|(_, count)| count).sum()
        };
        while matching(&self.counts.borrow_and_update()) != count {
            timeout(STUCK, self.counts.changed()).await.context("the operator makes no progress")??;
        }
        Ok(())
    }
}

async fn observe<K: Namespaced + Object, State: Clone + Ord>(
    api: Api<K>,
    state_of: fn(&K) -> State,
    counts: watch::Sender<BTreeMap<State, usize>>,
) {
    let mut events = watcher(api, watcher::Config::default()).default_backoff().boxed();
    let mut states = BTreeMap::new();
    while let Some(event) = events.next().await {
        let (old, new) = match event {
            Ok(watcher::Event::Apply(object)) => {
                (states.insert(object.name_any(), state_of(&object)), Some(state_of(&object)))
            }
            Ok(watcher::Event::Delete(object)) => (states.remove(&object.name_any()), None),
            // The counts stay as they are until the list has ended.
            Ok(watcher::Event::Init) => {
                states.clear();
                continue;
            }
            Ok(watcher::Event::InitApply(object)) => {
                states.insert(object.name_any(), state_of(&object));
                continue;
            }
            Ok(watcher::Event::InitDone) => {
                counts.send_modify(|counts| {
                    counts.clear();
                    states.values().for_each(|state| *counts.entry(state.clone()).or_default() += 1);
                });
                continue;
            }
            Err(error) => {
                eprintln!("  the driver's watch: {error}");
                continue;
            }
        };
        counts.send_modify(|counts| {
            new.into_iter().for_each(|state| *counts.entry(state).or_default() += 1);
            old.into_iter().for_each(|state| *counts.entry(state).or_default() -= 1);
        });
    }
}

//! Hooks that record their calls and follow a script.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures::future::{BoxFuture, ready};
use kube::ResourceExt;
use reconciler_core::{
    Object,
    prelude::*,
    testing::{ApiRequest, Requests},
};
use tokio::time::{Instant, sleep};

use super::named;
use crate::{Gate, Namespaced, World, eventually, eventually_ok};

/// Objects whose name begins so are [`Script::settle`]'s own.
const SENTINEL: &str = "sentinel-";

/// A new object goes ahead of all that waits in the queue. So a sentinel runs twice, and frees the worker for this long
/// in between.
const GIVE_WAY: Duration = Duration::from_millis(20);

/// What a hook returns.
pub type HookResult = Result<Outcome, Failure>;

type Step<K> =
    Arc<dyn for<'a> Fn(&'a mut K, &'a Context<K>, usize) -> BoxFuture<'a, HookResult> + Send + Sync>;

/// One of the two hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// `reconcile_kind`
    Reconcile,
    /// `finalize_kind`
    Finalize,
}

/// One call of a hook.
#[derive(Clone, Debug)]
pub struct Call<K> {
    /// Which hook.
    pub hook: Hook,
    /// The object as the hook got it.
    pub object: K,
    /// When it began.
    pub at: Instant,
}

/// Both hooks for any kind. Each returns `Done` until it is given a step. Clones share their steps and their record.
///
/// A step's last argument is the number of earlier calls of that hook for an object of that name.
#[derive(Clone)]
pub struct Script<K: Object>(Arc<Mutex<State<K>>>);

struct State<K: Object> {
    steps: [Option<Step<K>>; 2],
    gates: Vec<(Hook, String, Gate)>,
    calls: Vec<Call<K>>,
    sentinel_calls: BTreeMap<String, usize>,
}

impl<K: Object> Default for Script<K> {
    fn default() -> Self {
        let (steps, gates, calls, sentinel_calls) = Default::default();
        Self(Arc::new(Mutex::new(State { steps, gates, calls, sentinel_calls })))
    }
}

impl<K: Object> Script<K> {
    /// Hooks that change nothing and return `Done`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what `reconcile_kind` does.
    pub fn reconcile(self, step: impl Fn(&mut K, usize) -> HookResult + Send + Sync + 'static) -> Self {
        self.set(Hook::Reconcile, Arc::new(move |object, _, earlier| Box::pin(ready(step(object, earlier)))))
    }

    /// Sets what `finalize_kind` does.
    pub fn finalize(self, step: impl Fn(&mut K, usize) -> HookResult + Send + Sync + 'static) -> Self {
        self.set(Hook::Finalize, Arc::new(move |object, _, earlier| Box::pin(ready(step(object, earlier)))))
    }

    /// Sets a hook to a step that awaits: `move |widget, ctx, _| Box::pin(async move { .. })`. Each call gets its own clone.
    pub fn on<F>(self, hook: Hook, step: F) -> Self
    where
        F: for<'a> FnOnce(&'a mut K, &'a Context<K>, usize) -> BoxFuture<'a, HookResult>,
        F: Clone + Send + Sync + 'static,
    {
        self.set(hook, Arc::new(move |object, ctx, earlier| step.clone()(object, ctx, earlier)))
    }

    /// A closed gate at which this hook's calls for this name stop, once recorded and before their step.
    pub fn hold(&self, hook: Hook, name: &str) -> Gate {
        let gate = Gate::new();
        self.state().gates.push((hook, name.to_owned(), gate.clone()));
        gate
    }

    /// Every call so far, oldest first.
    pub fn all_calls(&self) -> Vec<Call<K>> {
        self.state().calls.clone()
    }

    /// The calls of this hook for objects of this name.
    pub fn calls(&self, hook: Hook, name: &str) -> Vec<Call<K>> {
        self.state().calls.iter().filter(|call| call.is(hook, name)).cloned().collect()
    }

    /// How often this hook was called for objects of this name.
    pub fn count(&self, hook: Hook, name: &str) -> usize {
        self.state().calls.iter().filter(|call| call.is(hook, name)).count()
    }

    /// Waits until [`count`](Self::count) is at least `count`.
    pub async fn reached(&self, hook: Hook, name: &str, count: usize) {
        eventually_ok(&format!("{count} calls of {hook:?} for {name}"), async || {
            match self.count(hook, name) {
                calls if calls >= count => Ok(()),
                calls => Err(format!("there were {calls}")),
            }
        })
        .await;
    }

    /// Waits until the controller has dealt with all that has happened, the echoes of its own writes included.
    ///
    /// The paused clock simply moves on by ten seconds, which it does only while every task is idle. On a real server, new
    /// objects are sent after the others through the watch and the queue, until twice in a row nothing else has happened
    /// meanwhile. That takes a controller with one worker which accepts them, and does not wait for a timer.
    pub async fn settle(&self, world: &World)
    where
        K: Namespaced,
    {
        if !world.is_real() {
            return sleep(Duration::from_secs(10)).await;
        }
        let about_others = Requests::of::<K>().matching(|it| it.name.is_some() && !is_sentinel(it));
        let activity = || (self.state().calls.len(), world.faults.log(&about_others).len());
        let mut quiet_rounds = 0;
        eventually("the controller to come to rest", async || {
            let before = activity();
            let name = format!("{SENTINEL}{:x}", fastrand::u64(..));
            world.create(&named::<K>(&name)).await;
            let is_through = async || self.state().sentinel_calls.get(&name).is_some_and(|calls| *calls > 1);
            eventually("the sentinel's passes", is_through).await;
            quiet_rounds = if activity() == before { quiet_rounds + 1 } else { 0 };
            quiet_rounds == 2
        })
        .await;
    }

    fn set(self, hook: Hook, step: Step<K>) -> Self {
        self.state().steps[hook as usize] = Some(step);
        self
    }

    fn state(&self) -> MutexGuard<'_, State<K>> {
        self.0.lock().unwrap()
    }

    async fn call(&self, hook: Hook, object: &mut K, ctx: &Context<K>) -> HookResult {
        let name = object.name_any();
        if name.starts_with(SENTINEL) {
            let calls = *self.state().sentinel_calls.entry(name).and_modify(|it| *it += 1).or_insert(1);
            return Ok(if calls == 1 { Outcome::Requeue(GIVE_WAY) } else { Outcome::Done });
        }
        let earlier = self.count(hook, &name);
        self.state().calls.push(Call { hook, object: object.clone(), at: Instant::now() });
        let gates = self.state().gates.clone();
        for (_, _, gate) in gates.iter().filter(|(held, held_name, _)| *held == hook && *held_name == name) {
            gate.pass().await;
        }
        let step = self.state().steps[hook as usize].clone();
        match step {
            Some(step) => step(object, ctx, earlier).await,
            None => Ok(Outcome::Done),
        }
    }
}

impl<K: Object> Call<K> {
    fn is(&self, hook: Hook, name: &str) -> bool {
        self.hook == hook && self.object.meta().name.as_deref() == Some(name)
    }
}

impl<K: Object> ReconcileKind<K> for Script<K> {
    async fn reconcile_kind(&self, object: &mut K, ctx: &Context<K>) -> HookResult {
        self.call(Hook::Reconcile, object, ctx).await
    }
}

impl<K: Object> FinalizeKind<K> for Script<K> {
    async fn finalize_kind(&self, object: &mut K, ctx: &Context<K>) -> HookResult {
        self.call(Hook::Finalize, object, ctx).await
    }
}

/// Whether a request is owed to [`Script::settle`]: it is about one of its objects, or is an event named after one.
pub fn is_sentinel(request: &ApiRequest) -> bool {
    request.name.as_ref().is_some_and(|name| name.starts_with(SENTINEL))
}

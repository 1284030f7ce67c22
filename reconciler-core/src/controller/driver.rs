//! The loop of one controller. It alone touches the queue, so nothing in it needs a lock.

use std::{collections::BTreeMap, mem, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, stream::select_all};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Assembled, Leadership, Meter, PassResult,
    echo::{Knowledge, Wake},
    leadership::{Bucket, bucket_of},
    plan::Trigger,
    queue::{Lane, Queue},
    route::concerned,
};
use crate::{
    api::{ObjectKey, RawObject},
    cache::{Change, Notice},
    clock::after,
    context::SourceId,
    pass::{Departed, Job, Memory, Report},
};

/// How many notices are taken in before the workers get a turn.
const BATCH: usize = 256;

pub(crate) struct Driver {
    controller: Assembled,
    leadership: Leadership,
    meter: Arc<dyn Meter>,
    queue: Queue,
    knowledge: Knowledge,
    /// How many passes in a row have backed off.
    failures: BTreeMap<ObjectKey, u32>,
    /// A running pass takes what is here; deletions that are seen meanwhile start a new one.
    memories: BTreeMap<ObjectKey, Memory>,
    /// For each running pass, the changes that came meanwhile. An echo can come before its reply.
    unjudged: BTreeMap<ObjectKey, Vec<Wake>>,
    passes: JoinSet<Ended>,
}

struct Ended {
    key: ObjectKey,
    memory: Memory,
    /// `None` if the pass was cancelled by the loss of its bucket.
    report: Option<Report>,
    started: Instant,
}

impl Driver {
    pub(crate) fn new(controller: Assembled, leadership: Leadership, meter: Arc<dyn Meter>) -> Self {
        let mut declared = controller.settings.declarations.iter().map(|declaration| &declaration.scope.kind);
        let is_watched_twice = declared.any(|kind| kind.is_same_as(controller.env.kind()));
        Self {
            controller,
            leadership,
            meter,
            queue: Queue::default(),
            knowledge: Knowledge::new(is_watched_twice),
            failures: BTreeMap::new(),
            memories: BTreeMap::new(),
            unjudged: BTreeMap::new(),
            passes: JoinSet::new(),
        }
    }

    /// Starts passes until `stop`, and returns when those have ended. The caches must have been filled.
    pub(crate) async fn run(mut self, stop: CancellationToken) {
        let mut notices = self.subscribe();
        let cache = self.controller.env.primary.cache.as_ref();
        self.knowledge.watch_reached(cache.and_then(|cache| cache.store().position().cloned()));
        let mut triggers = select_all(mem::take(&mut self.controller.settings.triggers));
        let mut buckets = self.leadership.subscribe();
        let mut terms: Vec<_> = buckets.borrow_and_update().iter().map(Bucket::term).collect();
        let mut resync = self.next_resync();
        let mut batch = Vec::new();
        // These outlive each turn, because making them anew takes a lock.
        let (mut stopped, mut alarm) = (pin!(stop.cancelled()), pin!(sleep_until(resync)));
        self.take_on(|_| true);
        while !stop.is_cancelled() {
            self.start_passes();
            let wake_at = self.queue.next_timer().map_or(resync, |timer| timer.min(resync));
            if wake_at != alarm.deadline() {
                alarm.as_mut().reset(wake_at);
            }
            tokio::select! {
                biased;
                () = &mut stopped => {}
                Some(ended) = self.passes.join_next() => self.end_pass(ended),
                Ok(()) = buckets.changed() => {
                    let before = mem::replace(&mut terms, buckets.borrow_and_update().iter().map(Bucket::term).collect());
                    let gained = |bucket: usize| terms[bucket].is_some() && terms[bucket] != before[bucket];
                    self.take_on(|key| gained(bucket_of(key, terms.len())));
                }
                () = &mut alarm => {}
                1.. = notices.recv_many(&mut batch, BATCH) => {}
                Some(trigger) = triggers.next() => match trigger {
                    Trigger::Key(key) => self.push(key, Lane::Change),
                    Trigger::All => self.resync(),
                },
            }
            // Whichever branch ran: passes that end without a pause must not keep changes waiting.
            batch.extend(std::iter::from_fn(|| notices.try_recv().ok()).take(BATCH));
            batch.drain(..).for_each(|(source, notice)| self.notice(source, notice));
            if Instant::now() >= resync {
                resync = self.next_resync();
                self.resync();
            }
            tokio::task::coop::consume_budget().await;
        }
        while let Some(ended) = self.passes.join_next().await {
            self.end_pass(ended);
        }
    }

    /// `None` stands for the reconciled kind.
    fn subscribe(&self) -> mpsc::UnboundedReceiver<(Option<SourceId>, Notice)> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let env = &self.controller.env;
        let sources = env.sources.iter().enumerate().map(|(id, source)| (Some(id), &source.cache));
        for (id, cache) in env.primary.cache.iter().map(|cache| (None, cache)).chain(sources) {
            let sender = sender.clone();
            // Fails only once the controller has stopped.
            cache.subscribe(move |notice| drop(sender.send((id, notice))));
        }
        receiver
    }

    fn next_resync(&self) -> Instant {
        after(self.controller.dice.jitter(self.controller.settings.resync))
    }

    fn cached(&self) -> Vec<Arc<RawObject>> {
        let cache = self.controller.env.primary.cache.as_ref();
        cache.map(|cache| cache.store().watched_objects().cloned().collect()).unwrap_or_default()
    }

    fn resync(&mut self) {
        self.cached().iter().for_each(|object| self.push(object.key.clone(), Lane::Sweep));
    }

    /// Queues the objects that become ours: at the start, or with a bucket.
    fn take_on(&mut self, wanted: impl Fn(&ObjectKey) -> bool) {
        let objects = self.cached().into_iter().filter(|object| wanted(&object.key));
        // Those that bear no trace of a pass may be new. On some kinds none ever does.
        let (traced, untraced): (Vec<_>, Vec<_>) =
            objects.partition(|object| object.has_status() || object.finalizers().next().is_some());
        untraced
            .iter()
            .chain(&traced)
            .for_each(|object| self.push(object.key.clone(), lane_at_start(object)));
    }

    fn push(&mut self, key: ObjectKey, lane: Lane) {
        if self.queue.push(key, lane, Instant::now()) {
            self.meter.queued();
        }
    }

    fn notice(&mut self, source: Option<SourceId>, notice: Notice) {
        if let (None, Notice::Changed(change)) = (source, &notice)
            && !change.listed
        {
            self.knowledge.watch_reached(Some(change.object.version.clone()));
        }
        match (source, notice) {
            (None, Notice::Changed(Change { object, deleted: true, listed, .. })) => {
                let key = object.key.clone();
                let memory = self.memories.entry(key.clone()).or_default();
                memory.departed.push_back(Departed { last_seen: object, witnessed: !listed });
                self.push(key, Lane::Change);
            }
            (None, Notice::Changed(change)) => {
                self.wake(&change.object.key, Wake::new(&change, true, None));
            }
            (None, Notice::Reached(version)) => self.knowledge.watch_reached(version),
            (None, Notice::Recovered) | (Some(_), Notice::Reached(_)) => {}
            (Some(id), Notice::Changed(change)) => {
                let env = &self.controller.env;
                let declaration = &self.controller.settings.declarations[id];
                let (same_kind, debounce) =
                    (declaration.scope.kind.is_same_as(env.kind()), declaration.debounce);
                for key in concerned(env, id, declaration, &change) {
                    let own = same_kind && key == change.object.key;
                    self.wake(&key, Wake::new(&change, own, debounce));
                }
            }
            (Some(id), Notice::Recovered) => {
                let readers = self.controller.env.tracker.lock().all_readers(id);
                readers.into_iter().for_each(|key| self.push(key, Lane::Change));
            }
        }
    }

    fn wake(&mut self, key: &ObjectKey, wake: Wake) {
        if let Some(unjudged) = self.unjudged.get_mut(key) {
            return unjudged.push(wake);
        }
        self.judge(key, &wake);
        self.knowledge.tidy(key);
    }

    fn judge(&mut self, key: &ObjectKey, wake: &Wake) {
        if !self.knowledge.is_news(key, wake) {
            return;
        }
        match wake.debounce {
            Some(delay) => self.queue.push_at(key.clone(), after(delay)),
            None => self.push(key.clone(), Lane::Change),
        }
    }

    fn start_passes(&mut self) {
        let started = Instant::now();
        while self.queue.fire_timer(started) {
            self.meter.queued();
        }
        while self.passes.len() < self.controller.settings.workers
            && let Some((key, ready_since)) = self.queue.pop()
        {
            self.meter.pass_started(started.duration_since(ready_since));
            self.unjudged.insert(key.clone(), Vec::new());
            let mut memory = self.memories.remove(&key).unwrap_or_default();
            let (pass, permit) = (self.controller.pass.clone(), self.leadership.admit(&key));
            self.passes.spawn(async move {
                let signals = permit.as_ref().map(|permit| (permit.interrupted.clone(), permit.lost.clone()));
                let (interrupted, lost) = signals.unwrap_or_default();
                let job = Job { key, given: None, leading: permit.is_some(), interrupted };
                let report = tokio::select! {
                    biased;
                    () = lost.cancelled() => None,
                    report = pass.run(&job, &mut memory) => Some(report),
                };
                Ended { key: job.key, memory, report, started }
            });
        }
        self.meter.queue_depth(self.queue.len());
    }

    fn end_pass(&mut self, ended: Result<Ended, tokio::task::JoinError>) {
        // A pass catches its own panics, so its task fails only with the runtime.
        let Ok(Ended { key, mut memory, report, started }) = ended else { return };
        let Assembled { settings, env, dice, .. } = &self.controller;
        env.tracker.lock().end_pass(&key);
        let report = report.unwrap_or_default();
        self.meter.pass_ended(PassResult::of(&report), started.elapsed());
        if report.panicked() {
            self.meter.panicked();
        }

        memory
            .departed
            .extend(self.memories.remove(&key).into_iter().flat_map(|meanwhile| meanwhile.departed));
        let remembers = memory.tidy();
        if remembers {
            self.memories.insert(key.clone(), memory);
        }
        let mut backoff = Duration::ZERO;
        if report.backs_off() {
            let failures = self.failures.entry(key.clone()).or_default();
            backoff = dice.jitter(settings.backoff.after(*failures));
            *failures = failures.saturating_add(1);
        }
        let delay = report.next_pass_in(backoff);
        if delay.is_none() || report.failures().next().is_none() {
            self.failures.remove(&key);
        }
        if report.seen.is_none() && delay.is_none() && !remembers {
            self.knowledge.forget(&key);
        } else {
            self.knowledge.learn(&key, report.seen, report.echoes);
        }

        if let Some(delay) = delay {
            self.meter.retried();
            self.queue.push_at(key.clone(), after(delay));
        }
        if report.overtaken {
            self.push(key.clone(), Lane::Change);
        }
        let unjudged = self.unjudged.remove(&key).unwrap_or_default();
        unjudged.iter().for_each(|wake| self.judge(&key, wake));
        self.knowledge.tidy(&key);
        if self.queue.done(&key, Instant::now()) {
            self.meter.queued();
        }
    }
}

/// However the loop ends, it says what is lost with it.
impl Drop for Driver {
    fn drop(&mut self) {
        let env = &self.controller.env;
        for (key, memory) in &self.memories {
            if let Some(debt) = memory.debt(&env.claim) {
                tracing::warn!(kind = env.kind().name(), %key, "stopped with {debt}");
            }
        }
    }
}

/// What changed while no replica was at work is a change too, although it comes in a list.
fn lane_at_start(object: &RawObject) -> Lane {
    let lags = object.observed_generation().is_some_and(|observed| Some(observed) != object.generation);
    if object.deleting || lags { Lane::Change } else { Lane::Sweep }
}

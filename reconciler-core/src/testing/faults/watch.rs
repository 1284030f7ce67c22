//! Faults in the stream of a watch.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures::{Stream, task::AtomicWaker};
use http_body::{Body as _, Frame};
use kube::{client::Body, core::Status};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, Sleep};
use tower::BoxError;

use super::{
    Exchange, Faults, Requests, Rule,
    rule::{Effect, Entry, EventEffect},
};

/// Some watches, from [`Faults::watches`].
///
/// A method that returns a [`Rule`] holds for open and future watches until the rule is removed. The others act once, on the
/// watches that are open now, and return how many those are.
#[derive(Debug)]
#[must_use]
pub struct Watches {
    pub(super) faults: Faults,
    pub(super) requests: Requests,
}

impl Watches {
    /// Delivers each event `lag` after it arrived.
    pub fn delay(&self, lag: Duration) -> Rule {
        self.rule(EventEffect::Delay(lag))
    }

    /// Keeps all events back.
    pub fn hold(&self) -> Rule {
        self.rule(EventEffect::Hold)
    }

    /// Passes each event (`{"type": .., "object": ..}`) through `edit` as it arrives; `None` drops it.
    pub fn rewrite(&self, edit: impl Fn(Value) -> Option<Value> + Send + Sync + 'static) -> Rule {
        self.rule(EventEffect::Rewrite(Box::new(edit)))
    }

    /// How many are open.
    pub fn open(&self) -> usize {
        self.taps().len()
    }

    /// Delivers `event` next, ahead of any that are kept back.
    pub fn inject(&self, event: &Value) -> usize {
        self.order(&[Order::Deliver(line_of(event))])
    }

    /// Ends them with `410 Gone`, which calls for a new list. Events that were kept back are lost.
    pub fn expire(&self) -> usize {
        let status = Status::failure("too old resource version", "Expired").with_code(410);
        self.order(&[Order::Deliver(line_of(&json!({ "type": "ERROR", "object": status }))), Order::End])
    }

    /// Breaks their connections. Events that were kept back are lost.
    pub fn cut(&self) -> usize {
        self.order(&[Order::Cut])
    }

    /// Leaves them open but silent for good, like a connection whose packets are dropped.
    pub fn silence(&self) -> usize {
        self.order(&[Order::Silence])
    }

    fn rule(&self, effect: EventEffect) -> Rule {
        self.faults.on(self.requests.clone()).add(Effect::Events(effect))
    }

    fn taps(&self) -> Vec<Arc<Tap>> {
        let mut taps = self.faults.taps();
        taps.retain(|tap| self.requests.contains(&tap.watch));
        taps
    }

    fn order(&self, orders: &[Order]) -> usize {
        let taps = self.taps();
        for tap in &taps {
            tap.orders.lock().extend(orders.iter().cloned());
            tap.waker.wake();
        }
        taps.len()
    }
}

/// Writes `type` first, as a server does: kube cannot read a raw object otherwise.
fn line_of(event: &Value) -> Bytes {
    format!("{{\"type\":{},\"object\":{}}}\n", event["type"], event["object"]).into()
}

#[derive(Clone)]
enum Order {
    Deliver(Bytes),
    End,
    Cut,
    Silence,
}

/// The way to reach one open watch.
pub(super) struct Tap {
    watch: Exchange,
    orders: Mutex<VecDeque<Order>>,
    pub(super) waker: AtomicWaker,
}

/// The body of a watch, event by event, as the rules let it through.
pub(super) struct Tapped {
    faults: Faults,
    tap: Arc<Tap>,
    /// `None` once the server has nothing more to say.
    source: Option<Body>,
    partial_line: BytesMut,
    arrived: VecDeque<(Instant, Result<Bytes, BoxError>)>,
    timer: Option<Pin<Box<Sleep>>>,
    silent: bool,
}

impl Tapped {
    pub(super) fn new(faults: Faults, watch: Exchange, source: Body) -> Self {
        let tap = Arc::new(Tap { watch, orders: Mutex::default(), waker: AtomicWaker::new() });
        faults.add_tap(&tap);
        let (partial_line, arrived) = Default::default();
        Self { faults, tap, source: Some(source), partial_line, arrived, timer: None, silent: false }
    }

    fn close(&mut self, silent: bool) {
        self.source = None;
        self.arrived.clear();
        self.silent = silent;
    }

    /// Moves one frame of the source into `arrived`. Pending if there is none now, or will be none.
    fn poll_source(&mut self, cx: &mut Context<'_>, rules: &[(&Entry, &EventEffect)]) -> Poll<()> {
        let Some(source) = &mut self.source else { return Poll::Pending };
        match ready!(Pin::new(source).poll_frame(cx)) {
            Some(Ok(frame)) => {
                let data = frame.into_data().unwrap_or_default();
                for piece in data.split_inclusive(|&byte| byte == b'\n') {
                    self.partial_line.extend_from_slice(piece);
                    if piece.ends_with(b"\n") {
                        let line = admit(self.partial_line.split().freeze(), rules);
                        self.arrived.extend(line.map(|line| (Instant::now(), Ok(line))));
                    }
                }
            }
            Some(Err(error)) => {
                self.source = None;
                self.arrived.push_back((Instant::now(), Err(error.into())));
            }
            None => {
                self.source = None;
                if !self.partial_line.is_empty() {
                    self.arrived.push_back((Instant::now(), Ok(self.partial_line.split().freeze())));
                }
            }
        }
        Poll::Ready(())
    }

    fn first_is_due(&mut self, cx: &mut Context<'_>, rules: &[(&Entry, &EventEffect)]) -> bool {
        let Some(&(arrival, _)) = self.arrived.front() else { return false };
        let mut due = arrival;
        for (_, effect) in rules {
            match effect {
                EventEffect::Hold => return false,
                EventEffect::Delay(lag) => match arrival.checked_add(*lag) {
                    Some(later) => due = due.max(later),
                    None => return false,
                },
                EventEffect::Rewrite(_) => {}
            }
        }
        due <= Instant::now()
            || self.timer.insert(Box::pin(tokio::time::sleep_until(due))).as_mut().poll(cx).is_ready()
    }
}

/// Counts an event against the rules, and rewrites it. A line that is no JSON stays as it is.
fn admit(mut line: Bytes, rules: &[(&Entry, &EventEffect)]) -> Option<Bytes> {
    for (entry, effect) in rules {
        entry.count_hit();
        if let EventEffect::Rewrite(edit) = effect
            && let Ok(event) = serde_json::from_slice(&line)
        {
            line = line_of(&edit(event)?);
        }
    }
    Some(line)
}

impl Stream for Tapped {
    type Item = Result<Frame<Bytes>, BoxError>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.tap.waker.register(cx.waker());
        while let Some(order) = { self.tap.clone().orders.lock().pop_front() } {
            match order {
                Order::Deliver(line) => return Poll::Ready(Some(Ok(Frame::data(line)))),
                Order::End => self.close(false),
                Order::Silence => self.close(true),
                Order::Cut => {
                    self.close(false);
                    return Poll::Ready(Some(Err(io::Error::from(io::ErrorKind::ConnectionReset).into())));
                }
            }
        }
        let all_rules = self.faults.rules();
        let rules: Vec<_> = (all_rules.iter())
            .filter_map(|entry| match &entry.effect {
                Effect::Events(effect) if entry.requests.contains(&self.tap.watch) => {
                    Some((&**entry, effect))
                }
                _ => None,
            })
            .collect();
        loop {
            if self.first_is_due(cx, &rules) {
                return Poll::Ready(self.arrived.pop_front().map(|(_, line)| line.map(Frame::data)));
            }
            if self.source.is_none() && self.arrived.is_empty() && !self.silent {
                return Poll::Ready(None);
            }
            // Reading on while an event waits is what gives the later ones their time of arrival.
            ready!(self.poll_source(cx, &rules));
        }
    }
}

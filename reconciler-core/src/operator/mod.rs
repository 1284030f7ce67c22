//! Several controllers in one process: their shared watches and their one shutdown.

mod run;
mod signals;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::Client;

use crate::{Controller, Error, Object, controller::Plan};

/// Runs controllers together. They share one watch per kind and scope, and stop together.
#[must_use = "an operator does nothing until it is run"]
pub struct Operator {
    client: Client,
    name: String,
    controllers: Vec<Plan>,
    shutdown_grace: Duration,
    replay: Option<(Timestamp, u64)>,
}

impl Operator {
    /// An operator without controllers. It watches through `client`; each controller writes through the
    /// client that it was given, which is usually the same.
    pub fn new(client: Client, name: impl Into<String>) -> Self {
        let shutdown_grace = Duration::from_secs(20);
        Self { client, name: name.into(), controllers: Vec::new(), shutdown_grace, replay: None }
    }

    /// Adds a controller.
    pub fn controller<K: Object>(mut self, controller: Controller<K>) -> Self {
        self.controllers.push(controller.into_plan());
        self
    }

    /// How long running hooks may go on after the signal to stop. Then they are cancelled, and their
    /// status is stored. The default of 20 seconds leaves time for that within a Pod's 30.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace;
        self
    }

    /// For tests: the wall clock begins at `start` and follows tokio's, paused or not, and jitter and ids
    /// come from `seed`. On one thread, the same input then gives the same run.
    pub fn replayable(mut self, start: Timestamp, seed: u64) -> Self {
        self.replay = Some((start, seed));
        self
    }

    /// Runs until SIGTERM or Ctrl-C, and then as [`run_until`](Self::run_until). A second signal ends it
    /// at once.
    pub async fn run(self) -> Result<(), Error> {
        signals::until_signalled(|signalled| self.run_until(signalled)).await
    }

    /// Runs until `stop` resolves, and then lets running passes end. Touches no signal. Dropping the
    /// future cancels all passes and watches at once.
    ///
    /// # Errors
    ///
    /// If a setting is invalid, or if a reconciled kind is not installed or may not be listed at start-up.
    /// An API server that is away is no error: the operator waits for it.
    pub async fn run_until(self, stop: impl Future) -> Result<(), Error> {
        run::run(self, async { drop(stop.await) }).await
    }
}

impl<K: Object> From<Controller<K>> for Operator {
    /// An operator with this one controller, and its client and agent name.
    fn from(controller: Controller<K>) -> Self {
        Self::new(controller.client().clone(), controller.agent_name()).controller(controller)
    }
}

impl<K: Object> Controller<K> {
    /// Runs this controller alone, until SIGTERM or Ctrl-C. See [`Operator::run`].
    pub async fn run(self) -> Result<(), Error> {
        Operator::from(self).run().await
    }

    /// Runs this controller alone, until `stop` resolves. See [`Operator::run_until`].
    pub async fn run_until(self, stop: impl Future) -> Result<(), Error> {
        Operator::from(self).run_until(stop).await
    }
}

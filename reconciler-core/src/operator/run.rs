//! The life of an operator: start-up, running, shutdown.

use std::{num::NonZeroU32, pin::pin, sync::Arc, time::Duration};

use futures::future::join_all;
use kube::Client;
use tokio::{select, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{Operator, blueprint::Blueprint, checks, crds, election::Campaign};
use crate::{
    Error,
    cache::{Cache, Health, Watches},
    clock::{Clock, Dice},
    controller::{Assembled, Driver, Leadership, Meter, Plan},
    outcome::describe,
};

/// How long the last events may delay the end of the process.
const LAST_EVENTS: Duration = Duration::from_secs(2);

/// An operator that is put together, and has sent no request yet.
struct Run {
    blueprint: Arc<Blueprint>,
    client: Client,
    clock: Clock,
    dice: Dice,
    watches: Watches,
    leadership: Leadership,
    controllers: Vec<(Assembled, Arc<dyn Meter>)>,
    /// The end of any of these ends the operator.
    tasks: JoinSet<Result<(), Error>>,
}

pub(super) async fn run(operator: Operator, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let (name, startup_checks) = (operator.name.clone(), operator.startup_checks);
    let mut stop = pin!(stop);
    let run = Run::assemble(operator)?;
    select! {
        biased;
        () = &mut stop => return Ok(()),
        prepared = crds::prepare(&run.client, &run.blueprint) => prepared.inspect_err(|error| say_why(&name, error))?,
    }
    let mut checks = JoinSet::new();
    if startup_checks {
        let (client, blueprint) = (run.client.clone(), run.blueprint.clone());
        checks.spawn(async move { checks::log_problems(&client, &blueprint).await });
    }
    let result = run.work(stop).await;
    checks.shutdown().await;
    result
}

impl Run {
    fn assemble(operator: Operator) -> Result<Self, Error> {
        let blueprint = Arc::new(operator.blueprint(operator.client.default_namespace())?);
        let (clock, dice) = match operator.replay {
            Some((start, seed)) => (Clock::starting_at(start), Dice::seeded(seed)),
            None => (Clock::System, Dice::unpredictable()),
        };
        let buckets = blueprint.election.as_ref().map_or(NonZeroU32::MIN, |rules| rules.buckets);
        let mut run = Self {
            blueprint,
            client: operator.client,
            clock,
            dice,
            watches: Watches::default(),
            leadership: Leadership::new(buckets),
            controllers: Vec::new(),
            tasks: JoinSet::new(),
        };
        #[cfg(feature = "metrics")]
        if let Some(metrics) = operator.metrics {
            return run.with_metrics(operator.controllers, metrics);
        }
        for plan in operator.controllers {
            run.add(plan, Arc::new(()))?;
        }
        Ok(run)
    }

    #[cfg(feature = "metrics")]
    fn with_metrics(mut self, plans: Vec<Plan>, metrics: super::Metrics) -> Result<Self, Error> {
        let election = self.blueprint.election.as_ref();
        let instruments = super::metrics::Instruments::new(metrics, self.leadership.clone(), election);
        instruments.count(&mut self.client);
        for mut plan in plans {
            instruments.count(&mut plan.settings.client);
            let meter = instruments.meter(&plan);
            self.add(plan, meter)?;
        }
        let serving = instruments.serve(self.watches.clone())?;
        self.tasks.spawn(async { match serving.await {} });
        Ok(self)
    }

    fn add(&mut self, plan: Plan, meter: Arc<dyn Meter>) -> Result<(), Error> {
        let controller =
            plan.assemble(self.clock, &self.dice, |scope| Some(self.watches.cache_for(scope)))?;
        self.controllers.push((controller, meter));
        Ok(())
    }

    async fn work(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (stopping, drained) = (CancellationToken::new(), CancellationToken::new());
        let (mut leading, mut recorders) = (JoinSet::new(), JoinSet::new());
        self.lead(&mut leading, stopping.clone());
        self.watches.spawn(&mut self.tasks, &self.client, &self.dice);
        for (controller, meter) in self.controllers {
            let (env, drained) = (controller.env.clone(), drained.clone());
            recorders.spawn(async move {
                if let Some(recorder) = &env.recorder {
                    recorder.run(drained.cancelled()).await;
                }
            });
            self.tasks.spawn(drive(
                controller,
                self.watches.clone(),
                self.leadership.clone(),
                meter,
                stopping.clone(),
            ));
        }

        let result = select! {
            biased;
            () = stop => Ok(()),
            Some(ended) = self.tasks.join_next() => ended.map_err(Error::Crashed).flatten(),
            Some(ended) = leading.join_next() => ended.map_err(Error::Crashed),
        };
        match &result {
            Ok(()) => tracing::info!(operator = self.blueprint.name, "stopping"),
            Err(error) => say_why(&self.blueprint.name, error),
        }
        stopping.cancel();
        let resigned = leading.join_next().await.transpose().map_err(Error::Crashed);
        drained.cancel();
        if timeout(LAST_EVENTS, recorders.join_all()).await.is_err() {
            tracing::warn!("stopped before all events were recorded");
        }
        self.tasks.shutdown().await;
        result.and(resigned.map(drop))
    }

    /// Starts the task that lets passes run. It ends after `stopping`, once the last of them has.
    fn lead(&self, task: &mut JoinSet<()>, stopping: CancellationToken) {
        let grace = self.blueprint.shutdown_grace;
        let Some(rules) = self.blueprint.election.clone() else {
            let term = self.leadership.open(0);
            task.spawn(async move {
                stopping.cancelled().await;
                term.drain(grace).await;
            });
            return;
        };
        let (client, leadership, dice) = (self.client.clone(), self.leadership.clone(), self.dice.clone());
        let campaign = Campaign::new(client, rules, leadership, stopping.clone(), grace, self.clock, dice);
        let watches = self.watches.clone();
        let reconciled: Vec<_> = self
            .controllers
            .iter()
            .filter_map(|(controller, _)| controller.env.primary.cache.clone())
            .collect();
        task.spawn(async move {
            // A replica that cannot work must not take the objects from one that can.
            if stopping.run_until_cancelled(can_work(&reconciled, &watches)).await.is_some() {
                campaign.run(|| watches.catch_up()).await;
            }
        });
    }
}

async fn can_work(reconciled: &[Arc<Cache>], watches: &Watches) {
    join_all(reconciled.iter().map(|cache| cache.health_when(|health| *health == Health::Synced))).await;
    watches.tried().await;
}

async fn drive(
    controller: Assembled,
    watches: Watches,
    leadership: Leadership,
    meter: Arc<dyn Meter>,
    stopping: CancellationToken,
) -> Result<(), Error> {
    let agent = controller.settings.agent.clone();
    if let Some(cache) = &controller.env.primary.cache {
        cache
            .filled()
            .await
            .map_err(|problem| Error::KindUnavailable { controller: agent.clone(), problem })?;
    }
    watches.tried().await;
    tracing::info!(controller = agent, "the caches are filled; starting passes");
    Driver::new(controller, leadership, meter).run(stopping).await;
    Ok(())
}

fn say_why(operator: &str, error: &Error) {
    tracing::error!(operator, cause = describe(error), "stopping");
}

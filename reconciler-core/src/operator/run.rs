//! The life of an operator: start-up, running, shutdown.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use super::Operator;
use crate::{
    Error,
    cache::Watches,
    clock::{Clock, Dice},
    controller::{Assembled, Driver, Leadership, Meter},
};

/// How long the last events may delay the end of the process.
const LAST_EVENTS: Duration = Duration::from_secs(2);

pub(super) async fn run(operator: Operator, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let Operator { client, name, controllers, shutdown_grace, replay } = operator;
    if controllers.is_empty() {
        return Err(Error::InvalidSetting { owner: name, problem: "there is no controller to run".into() });
    }
    let (clock, dice) = match replay {
        Some((start, seed)) => (Clock::starting_at(start), Dice::seeded(seed)),
        None => (Clock::System, Dice::unpredictable()),
    };
    let mut watches = Watches::default();
    let assembled = controllers
        .into_iter()
        .map(|plan| plan.assemble(clock, &dice, |scope| Some(watches.cache_for(scope))));
    let controllers = assembled.collect::<Result<Vec<_>, _>>()?;

    let leadership = Leadership::new(NonZeroU32::MIN);
    let term = leadership.open(0);
    let (stopping, drained) = (CancellationToken::new(), CancellationToken::new());
    let (mut tasks, mut recorders) = (JoinSet::new(), JoinSet::new());
    watches.spawn(&mut tasks, &client, &dice);
    for controller in controllers {
        let (env, drained) = (controller.env.clone(), drained.clone());
        recorders.spawn(async move {
            if let Some(recorder) = &env.recorder {
                recorder.run(drained.cancelled()).await;
            }
        });
        tasks.spawn(drive(controller, watches.clone(), leadership.clone(), Arc::new(()), stopping.clone()));
    }

    let result = tokio::select! {
        biased;
        () = stop => Ok(()),
        Some(ended) = tasks.join_next() => ended.map_err(Error::Crashed).flatten(),
    };
    match &result {
        Ok(()) => tracing::info!(operator = name, "stopping"),
        Err(error) => tracing::error!(operator = name, cause = crate::outcome::describe(error), "stopping"),
    }
    stopping.cancel();
    term.drain(shutdown_grace).await;
    drained.cancel();
    if timeout(LAST_EVENTS, recorders.join_all()).await.is_err() {
        tracing::warn!("stopped before all events were recorded");
    }
    tasks.shutdown().await;
    result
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

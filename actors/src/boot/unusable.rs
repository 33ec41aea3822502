//! Runs whose checkpoints cannot be used. Each is parked until an operator has it tried again, or
//! abandons it.

use std::sync::Arc;
use std::time::Duration;

use holdover_config::environment::LOCAL;
use holdover_storage::{Head, Status, StorageError};

use super::Boot;
use crate::backoff::patiently;
use crate::environment::Place;
use crate::hold::{Action, Reason};
use crate::lease::Busy;
use crate::registry::Event;
use crate::run::{Exit, now, open_spec};

impl Boot {
    /// Closes an abandoned run. Its checkpoint cannot say where its Runner is, but its summary
    /// can. One that is out of reach is refused, and ends with its grace.
    pub(super) fn discard(self: &Arc<Self>, head: &Head, busy: Busy) {
        let (node, fence) = (self.node.clone(), head.fence(self.id));
        let facts = head.summary.runner.as_ref();
        let named = facts.and_then(|facts| node.config.environments.get(&facts.environment));
        let configured = named.unwrap_or(&node.config.environments[LOCAL]).clone();
        let environment = open_spec(head).map_or(configured, |spec| spec.agent.environment);
        let first = Place::new(&node.surroundings.host, &environment, head.lineage, None);
        let last = facts.and_then(|facts| first.labelled(&facts.launch)).unwrap_or(first);
        // An environment can take longer to answer than a renewal takes to start an audit. That must
        // not claim the run again, which would fence the close.
        self.discarding.insert(fence.run, fence.generation);
        let boot = self.clone();
        let discard = async move {
            let driver = node.drivers.of(&environment);
            if let Err(fault) = driver.terminate(&last, None, Duration::ZERO).await {
                tracing::warn!(run = %fence.run, %fault, "an abandoned run's Runner is left");
            }
            let closed = patiently(|| node.store.close(fence)).await;
            let exit = Some(closed.map_or_else(Exit::Failed, Exit::Closed));
            boot.discarding.remove_if(&fence.run, |_, generation| *generation == fence.generation);
            boot.registry.do_send(Event::RunEnded { run: fence.run, exit, busy });
        };
        self.node.runtime.spawn(self.ended.clone().run_until_cancelled_owned(discard));
    }

    /// Holds a run that cannot be driven, without touching its checkpoint.
    pub async fn park(&self, head: &Head, reason: Reason) -> Result<(), StorageError> {
        let (run, generation) = (head.run, head.generation.0);
        tracing::error_span!("run", %run, generation, server = %self.id)
            .in_scope(|| tracing::error!(code = %reason.code, "{}", reason.message));
        self.node.metrics.hold(reason.code);
        let store = &self.node.store;
        store.park(head.fence(self.id), &reason.hold(head.run, &[Action::Retry], now())).await?;
        // Read again: a Stop that came just before the park found nothing parked to end.
        if store.inboxes(&[head.run]).await?.iter().any(|(_, inbox)| inbox.stop.is_some()) {
            store.abandon(head.run, Status::Stopped).await?;
        }
        Ok(())
    }
}

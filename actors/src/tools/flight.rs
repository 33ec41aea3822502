//! One attempt at a call: its intent is committed, then it is sent, then its receipt is committed.

use std::sync::Arc;
use std::time::Duration;

use holdover_storage::{AttemptState, Intent, Permission, RunKey, Slot, StorageError};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::ToolOutcome;
use super::request::{Reply, Request};
use crate::backoff::patiently;
use crate::boot::Boot;
use crate::lease::Busy;

/// How long a receipt waits in memory for the database, which is well past any Runner's grace.
const RECEIPT_PATIENCE: Duration = Duration::from_secs(900);

/// How an attempt went.
pub(crate) enum Attempted {
    Settled(ToolOutcome),
    /// The stored attempts say what is next.
    Unsettled,
    /// Not now: the run is paused, stopping or over its budget.
    Forbidden,
    /// The run is no longer this actor's.
    Fenced,
}

impl Attempted {
    /// Of an attempt that was not sent, after this answer to its intent.
    pub fn unsent(permission: Permission) -> Self {
        match permission {
            Permission::Superseded => Self::Unsettled,
            Permission::Fenced => Self::Fenced,
            Permission::Granted
            | Permission::Stopped
            | Permission::Paused
            | Permission::BudgetSpent => Self::Forbidden,
        }
    }
}

/// An attempt in flight. It outlives its run's actor, and keeps the server busy, so that a new
/// owner waits for it.
pub(super) struct Flight {
    pub boot: Arc<Boot>,
    pub _busy: Busy,
    pub key: RunKey,
    pub intent: Intent,
    pub request: Request,
    /// Cancelled once nobody waits for the outcome. What is not sent by then is not sent at all.
    pub unwanted: CancellationToken,
}

impl Flight {
    pub async fn run(self) -> Result<Attempted, StorageError> {
        let (node, call, number) = (&self.boot.node, self.intent.call, self.intent.number);
        node.attempts_here.insert(call, number);
        let attempted =
            timeout(self.intent.timeout + RECEIPT_PATIENCE, self.intend_and_send()).await;
        node.attempts_here.remove_if(&call, |_, current| *current == number);
        attempted.unwrap_or(Ok(Attempted::Unsettled))
    }

    async fn intend_and_send(&self) -> Result<Attempted, StorageError> {
        let node = &self.boot.node;
        let mut tries = 0;
        let begin = || {
            tries += 1;
            node.store.begin_attempt(&self.intent)
        };
        let permission = patiently(begin).await?;
        let wanted = !self.unwanted.is_cancelled() && self.boot.lease.is_live();
        if permission == Permission::Granted && wanted {
            return match self.request.send(node).await {
                Reply::Definite(outcome) => {
                    let sealed = self.key.seal(Slot::Receipt(self.intent.call), &outcome);
                    self.end(AttemptState::Done, Some(&sealed)).await?;
                    Ok(Attempted::Settled(outcome))
                }
                Reply::Refused => self.end(AttemptState::Refused, None).await,
                Reply::Unknown => self.end(AttemptState::Unknown, None).await,
            };
        }
        // The intent may be stored, if only by a try whose reply was lost, but nothing was sent.
        if permission == Permission::Granted || tries > 1 {
            self.end(AttemptState::Unsent, None).await?;
        }
        if permission == Permission::BudgetSpent {
            self.boot.enforce_budget(self.key.company());
        }
        Ok(Attempted::unsent(permission))
    }

    async fn end(
        &self,
        state: AttemptState,
        outcome: Option<&[u8]>,
    ) -> Result<Attempted, StorageError> {
        self.boot.node.metrics.tool_attempt(&self.intent.tool, state);
        patiently(|| self.boot.node.store.end_attempt(&self.intent, state, outcome)).await?;
        Ok(Attempted::Unsettled)
    }
}

//! Seeing one call through, whoever has attempted it before.

use std::sync::Arc;
use std::time::Duration;

use holdover_config::Tool;
use holdover_storage::{
    Attempt, AttemptState, AttemptToken, CallId, Fence, Intent, RecordError, RunKey, Slot,
    StorageError,
};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::ToolOutcome;
use super::flight::{Attempted, Flight};
use super::plan::{RECEIPT_MARGIN, Step, may_have_happened, next_step, note_own_attempt};
use super::request::{Finding, Request};
use crate::application::{self, Action, Verdict};
use crate::backoff::patiently;
use crate::boot::Boot;
use crate::lease::Busy;
use crate::run::machine::CallEvent;
use crate::run::state::PendingCall;
use crate::run::{Spec, later};

const LOOKUP_INTERVAL: Duration = Duration::from_secs(1);
/// A pause that only news of the run ends.
const UNTIL_WOKEN: Duration = Duration::MAX;

pub(crate) struct Call {
    pub boot: Arc<Boot>,
    pub busy: Busy,
    pub fence: Fence,
    pub key: RunKey,
    pub spec: Arc<Spec>,
    pub pending: PendingCall,
    /// Changes whenever the run has news.
    pub woken: watch::Receiver<()>,
    /// The calls that the agent has abandoned under this owner.
    pub abandoned: watch::Receiver<Vec<CallId>>,
}

impl Call {
    /// Attempts, waits and looks up until the call has an outcome. A `new` call is known to have
    /// no attempts. If this is dropped, an attempt that was sent still runs to its receipt.
    pub async fn settle(
        mut self,
        mut new: bool,
        report: impl Fn(CallEvent),
    ) -> Result<ToolOutcome, StorageError> {
        let Some(tool) = self.spec.agent.tools.get(&self.pending.call.operation_id).cloned() else {
            return Ok(ToolOutcome::no_such_tool());
        };
        let mut peer_gone = self.boot.peer_gone.subscribe();
        loop {
            self.woken.mark_unchanged();
            peer_gone.mark_unchanged();
            let first = std::mem::take(&mut new);
            let attempts = if first { Vec::new() } else { self.attempts().await? };
            let abandoned = self.abandoned.borrow_and_update().contains(&self.pending.id)
                || self.pending.abandoned;
            let pause = match next_step(tool.effect, tool.has_lookup(), abandoned, &attempts) {
                Step::Deliver(index) => return Ok(self.receipt(&attempts[index])?),
                Step::GiveUp => return Ok(ToolOutcome::error("The tool is not available.")),
                Step::Withdraw => return Ok(ToolOutcome::withdrawn()),
                Step::Attempt { voided, .. } if let Some(reason) = self.denial(voided).await => {
                    // Told that it failed, the agent would take an earlier attempt for undone.
                    if !may_have_happened(tool.effect, &attempts) {
                        return Ok(ToolOutcome::error(reason));
                    }
                    uncertain(&attempts, &report)
                }
                Step::Attempt { number, pause, voided } => {
                    if !first {
                        report(under_way(pause + tool.timeout));
                        sleep(pause).await;
                    }
                    match self.attempt(&tool, number, voided).await? {
                        Attempted::Settled(outcome) => return Ok(outcome),
                        Attempted::Unsettled => continue,
                        Attempted::Forbidden => UNTIL_WOKEN,
                        Attempted::Fenced => {
                            report(CallEvent::Fenced);
                            UNTIL_WOKEN
                        }
                    }
                }
                Step::Wait(time_left) => {
                    report(under_way(time_left));
                    time_left + RECEIPT_MARGIN
                }
                Step::LookUp { voided } => match self.look_up(&tool, &attempts, voided).await? {
                    Some(pause) => pause,
                    None => uncertain(&attempts, &report),
                },
                Step::Hold => uncertain(&attempts, &report),
            };
            tokio::select! {
                () = sleep(pause) => {}
                Ok(()) = self.woken.changed() => {}
                Ok(()) = self.abandoned.changed() => {}
                Ok(()) = peer_gone.changed() => {}
            }
        }
    }

    async fn attempts(&self) -> Result<Vec<Attempt>, StorageError> {
        let node = &self.boot.node;
        // Read first: an attempt that ends in between must not look open and abandoned.
        let here = node.attempts_here.get(&self.pending.id).map(|number| *number);
        let mut attempts =
            patiently(|| node.store.attempts(self.fence.run, self.pending.id)).await?;
        note_own_attempt(&mut attempts, here);
        Ok(attempts)
    }

    fn receipt(&self, attempt: &Attempt) -> Result<ToolOutcome, RecordError> {
        self.key.open(Slot::Receipt(attempt.call), attempt.outcome.as_deref().unwrap_or_default())
    }

    /// The application is asked before every attempt, so a takeover grants nothing.
    async fn denial(&self, voided: usize) -> Option<String> {
        match self.boot.node.application.verdict(|| Action::Call(self.describe(voided))).await {
            Some(Verdict::Allow) => None,
            Some(Verdict::Deny(reason)) => Some(format!("The call is not allowed: {reason:.2000}")),
            None => {
                Some("The call was not made, as its authorization could not be checked.".into())
            }
        }
    }

    /// The call as a tool sees it. Each key that was `voided` is followed by a new one.
    fn describe(&self, voided: usize) -> application::Call {
        let PendingCall { id, call, .. } = &self.pending;
        let Spec { company, task, agent_name, metadata, .. } = &*self.spec;
        application::Call {
            tool: call.operation_id.clone(),
            input: call.input.to_value(),
            id: *id,
            run: self.fence.run,
            task: task.to_string(),
            company: company.to_string(),
            metadata: metadata.clone(),
            agent: agent_name.to_string(),
            key: if voided == 0 { id.to_string() } else { format!("{id}-{}", voided + 1) },
        }
    }

    /// Gives how long to wait before looking again, or `None` if there is no more hope.
    async fn look_up(
        &self,
        tool: &Tool,
        attempts: &[Attempt],
        voided: usize,
    ) -> Result<Option<Duration>, StorageError> {
        let (node, Some(last)) = (&self.boot.node, attempts.last()) else { return Ok(None) };
        let (state, outcome) = match Request::new(tool, self.describe(voided)).look_up(node).await {
            Finding::Happened(outcome) => (AttemptState::Done, Some(outcome)),
            Finding::Voided => (AttemptState::Voided, None),
            Finding::Nothing => return Ok((!last.time_left.is_zero()).then_some(LOOKUP_INTERVAL)),
        };
        let sealed = outcome.map(|outcome| self.key.seal(Slot::Receipt(last.call), &outcome));
        let (run, sealed) = (self.fence.run, sealed.as_deref());
        patiently(|| node.store.record_lookup(run, last.call, last.number, state, sealed)).await?;
        Ok(Some(Duration::ZERO))
    }

    async fn attempt(
        &self,
        tool: &Tool,
        number: i32,
        voided: usize,
    ) -> Result<Attempted, StorageError> {
        let unwanted = CancellationToken::new();
        let flight = Flight {
            boot: self.boot.clone(),
            _busy: self.busy.clone(),
            key: self.key.clone(),
            request: Request::new(tool, self.describe(voided)),
            unwanted: unwanted.clone(),
            intent: Intent {
                fence: self.fence,
                call: self.pending.id,
                number,
                token: AttemptToken::generate(),
                tool: self.pending.call.operation_id.clone(),
                timeout: tool.timeout,
            },
        };
        let _cancel_on_drop = unwanted.drop_guard();
        let flight = self.boot.node.tool_calls.spawn(flight.run());
        flight.await.map_err(|error| StorageError::Rejected(error.to_string()))?
    }
}

fn under_way(time_left: Duration) -> CallEvent {
    CallEvent::UnderWay { deadline: later(Timestamp::now(), time_left) }
}

/// Has the run held, and gives the pause before the attempts are read again.
fn uncertain(attempts: &[Attempt], report: impl Fn(CallEvent)) -> Duration {
    report(CallEvent::Uncertain { attempt: attempts.last().map_or(0, |last| last.number) });
    UNTIL_WOKEN
}

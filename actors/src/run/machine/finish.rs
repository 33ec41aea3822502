//! The end of a run, and of its Runner. Each step is a commit of its own, so any owner resumes it.

use std::time::Duration;

use holdover_config::Lifecycle;
use holdover_protocol::command::{CommandResult, CommandType};
use holdover_protocol::event::TurnEnd;
use holdover_protocol::message::{Revoke, ToRunner};
use holdover_storage::Status;
use serde_json::json;

use super::{Effect, Machine};
use crate::run::later;
use crate::run::result::{Failure, FailureCode, Outcome};
use crate::run::state::Phase;

/// How long a Runner that has confirmed its suspension gets to exit by itself.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

impl Machine {
    /// Finishes the run as its turn ended, and keeps or retires its Runner.
    pub(super) fn end_turn(&mut self) {
        self.halt_goal();
        let failed = |message: &str| Some(Failure::new(FailureCode::TurnFailed, message));
        let failure = match &self.core.turn_end {
            Some(TurnEnd::Completed) if self.spec.criteria.is_empty() => None,
            Some(TurnEnd::Completed) => self.parts.result().is_none().then(|| {
                let message =
                    "The run has criteria, but the agent made no valid finish or block call.";
                Failure::new(FailureCode::ResultMissing, message)
            }),
            Some(TurnEnd::Failed { reason: Some(reason) }) => failed(reason),
            Some(TurnEnd::Interrupted) => failed("The agent broke off its turn."),
            Some(TurnEnd::Failed { reason: None }) | None => failed("The agent's turn failed."),
        };
        self.finish(if failure.is_some() { Status::Failed } else { Status::Succeeded }, failure);

        let agent = &self.spec.agent;
        if agent.lifecycle == Lifecycle::Warm && self.core.turn_end == Some(TurnEnd::Completed) {
            self.core.phase = Phase::Idle { until: later(self.now, agent.idle_timeout) };
        } else {
            self.retire();
        }
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        self.finish(Status::Failed, Some(failure));
        self.retire_by_force();
    }

    /// The first ending stands, and a Stop outranks any other.
    pub(super) fn finish(&mut self, status: Status, failure: Option<Failure>) {
        if self.core.finished.is_some() {
            return;
        }
        (self.core.finished, self.core.failure) = match self.core.stop {
            Some(_) => (Some(Status::Stopped), None),
            None => (Some(status), failure),
        };
        self.core.hold = None;
        self.withdraw_requests();
        self.effects.push(Effect::EndFeed);
    }

    pub(super) fn outcome(&self) -> Outcome {
        let unreported = (self.core.finished == Some(Status::Succeeded)).then(Default::default);
        let result = self.parts.result().cloned().or(unreported);
        Outcome { result, error: self.core.failure.clone() }
    }

    /// The Runner is asked to exit, and is ended if it does not.
    pub(super) fn retire(&mut self) {
        self.core.phase = Phase::Retiring { forced: false };
    }

    /// The Runner is ended at once. Whatever it has not done yet, it must not do.
    pub(super) fn retire_by_force(&mut self) {
        self.withdraw_commands();
        self.core.phase = Phase::Retiring { forced: true };
    }

    /// Takes the next step towards proof that the Runner is gone.
    pub(super) fn dismiss_runner(&mut self, forced: bool) {
        let can_ask = !forced && self.takes_commands();
        let Some(runner) = &mut self.core.runner else {
            self.core.phase = Phase::Done;
            return;
        };
        if can_ask && !runner.dismissed {
            if !self.parts.commands().any(|command| command.kind.ends_runner()) {
                self.command(CommandType::RunnerSuspend, &json!({}));
            }
            return;
        }
        let patience = if runner.dismissed && !forced { EXIT_PATIENCE } else { Duration::ZERO };
        let (place, process, dismissed) = (runner.place.clone(), runner.process, runner.dismissed);
        let out_of_reach = !dismissed && !self.reaches(&place);
        let revoked = forced && self.revoke_runner();
        // One elsewhere can only be told when it dials, or be left to run out of grace.
        if out_of_reach && !revoked || self.pauses_termination() {
            return;
        }
        if !std::mem::replace(&mut self.volatile.asking_environment, true) {
            self.effects.push(Effect::Terminate { place, process, patience });
        }
    }

    /// A remote environment can fail at once, so it gets a pause even while its Runner is
    /// connected.
    pub(super) fn pauses_termination(&self) -> bool {
        self.volatile.termination_failed && (self.link.is_none() || self.environment().is_remote())
    }

    /// Tells a connected Runner to exit for good, and says whether there was one to tell.
    pub(super) fn revoke_runner(&mut self) -> bool {
        let linked = self.link.is_some();
        let runner = self.core.runner.as_mut().filter(|runner| linked && !runner.dismissed);
        let Some(runner) = runner else { return false };
        runner.dismissed = true;
        let epoch = runner.lease.as_ref().map_or(0, |lease| lease.revocation_epoch);
        self.send(ToRunner::Revoke(Revoke { revocation_epoch: epoch + 1 }));
        true
    }

    pub(super) fn on_suspended(&mut self, result: &CommandResult) {
        if result.failure().is_some() {
            return self.retire_by_force();
        }
        if let Some(runner) = &mut self.core.runner {
            runner.dismissed = true;
        }
        self.send(ToRunner::result_ack(result, None));
    }

    pub(super) fn forget_runner(&mut self) {
        if matches!(self.core.phase, Phase::Retiring { .. }) {
            self.disconnect();
            self.core.runner = None;
        }
    }

    pub(super) fn close(&mut self) {
        if !std::mem::replace(&mut self.volatile.closing, true) {
            self.effects.push(Effect::Close);
        }
    }
}

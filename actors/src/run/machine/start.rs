//! From admission to the start of the turn. Until then a Runner can be replaced freely.

use holdover_protocol::Identity;
use holdover_protocol::command::{CommandResult, CommandType, Prompt};
use holdover_storage::RunId;

use super::{Effect, Machine};
use crate::hold::{Action, HoldCode, Reason};
use crate::log::Mark;
use crate::run::result::{Failure, FailureCode};
use crate::run::source::{Snapshot, Source};
use crate::run::state::{Conversation, Part, Phase, RunnerRecord};

/// How Paperclip's Runner says that it could not listen on the ports that lock a session of Claude's.
const PORTS_IN_USE: &str = "classification=provider_lifetime_owned";

impl Machine {
    /// Learns what the run continues. The first since its task began or was reset continues
    /// nothing.
    pub(super) fn find_source(&mut self) {
        if self.lineage.number == self.lineage.history_from {
            self.core.phase = Phase::Ready;
        } else if self.core.hold.is_none() && !self.volatile.reading {
            self.volatile.reading = true;
            self.effects.push(Effect::FindSource { fresh: self.core.fresh });
        }
    }

    pub(super) fn on_source(&mut self, source: Source) {
        self.volatile.reading = false;
        if self.core.phase != Phase::Queued {
            return;
        }
        self.core.phase = Phase::Ready;
        match source {
            Source::NoPriorExecution { history } => {
                self.parts.remove(|part| matches!(part, Part::History(_)));
                if let Some(history) = history {
                    self.parts.add(Part::History(history));
                }
            }
            Source::Recoverable(snapshot) => {
                let Snapshot { conversation, handoff } = *snapshot;
                self.core.conversation = Some(conversation);
                let run = self.fence.run.to_string();
                if let Some(runner) = handoff.filter(|runner| runner.identity.run_id == run) {
                    self.core.runner = Some(runner);
                    self.core.phase = Phase::Opened;
                }
            }
            Source::Blocked(_) if self.core.finished.is_some() => {}
            Source::Blocked(reason) => {
                self.core.phase = Phase::Queued;
                self.hold(reason, &[Action::Retry, Action::Fresh]);
            }
        }
    }

    pub(super) fn start(&mut self) {
        if self.core.finished.is_some() {
            return self.retire();
        }
        // That hold ends by itself, when the environment answers.
        let held = self.core.hold.is_some()
            && self.core.hold_code() != Some(HoldCode::EnvironmentUnreachable);
        match self.core.phase {
            _ if self.volatile.paused || self.volatile.release_wanted || held => {}
            Phase::Ready if self.core.ports_retry_at.is_some() => {}
            Phase::Ready if !self.volatile.asking_environment => self.plan_launch(),
            Phase::Opened if self.takes_commands() => self.start_turn(),
            _ => {}
        }
    }

    /// The result of `run.prepare`, `session.open` or `turn.start`.
    pub(super) fn on_start_result(&mut self, result: &CommandResult) {
        let resuming = self.core.conversation.as_ref().map(|c| c.provider_session.as_str());
        // ACPX's own id stays the same even if the conversation behind it is lost.
        let opened =
            result.text(if self.spec.is_under_acpx() { "sessionId" } else { "providerSessionId" });
        let problem = match (result.command_type, result.failure()) {
            _ if self.core.finished.is_some() || self.core.phase == Phase::Ready => return,
            (_, Some(reason)) => reason,
            (CommandType::SessionOpen, None) if self.core.phase == Phase::Starting => {
                match opened {
                    None => "it named no session",
                    Some(_) if resuming.is_some() && resuming != opened => {
                        "it started another session"
                    }
                    Some(session) => return self.on_opened(session, result),
                }
            }
            _ => return,
        };
        // A refusal would only be repeated.
        let may_pass = result.command_type == CommandType::SessionOpen && !result.is_refusal();
        if may_pass && self.spec.is_under_acpx() && problem.contains(PORTS_IN_USE) {
            self.relaunch_for_ports();
        } else if may_pass && resuming.is_some() {
            // The reason can be long, so it goes to the log and not into the hold.
            self.log(Mark::Notice { message: format!("Resuming failed: {problem}") });
            let message = "The agent could not resume its session. The run's events say why.";
            let reason = Reason::new(HoldCode::ProviderSessionLost, message);
            self.hold(reason, &[Action::Retry, Action::Fresh]);
        } else if may_pass {
            // Agents that first start together on one home can trip over each other.
            self.relaunch(&format!("could not start its agent: {problem}"));
        } else {
            let message = format!("The agent did not start: {problem}");
            self.fail(Failure::new(FailureCode::StartFailed, message));
        }
    }

    fn on_opened(&mut self, session: &str, result: &CommandResult) {
        if let Some(runner) = &mut self.core.runner {
            runner.provider_session = Some(session.into());
            runner.note_agent(result);
        }
        // ACPX has nothing to say, and never reports that it is quiet.
        let may_speak = self.spec.is_under_paperclip() && !self.spec.is_under_acpx();
        let unsettled = self.core.conversation.is_some() && may_speak;
        self.core.phase = if unsettled { Phase::Settling } else { Phase::Opened };
    }

    /// From this commit on the turn may have begun, so it is never started again.
    fn start_turn(&mut self) {
        let history = match self.parts.remove(|part| matches!(part, Part::History(_))) {
            Some(Part::History(history)) => Some(history),
            _ => None,
        };
        let text = self.spec.turn_text(history.as_deref());
        let runner = self.core.runner.as_ref().filter(|_| self.spec.is_under_acpx());
        let turn_id = runner.map(|runner| runner.identity.turn_id.clone());
        self.command(CommandType::TurnStart, &Prompt { text, turn_id });
        let session = self.core.runner.as_ref().and_then(|runner| runner.provider_session.clone());
        self.core.conversation.get_or_insert_with(|| Conversation {
            provider_session: session.unwrap_or_default(),
            cumulative: Default::default(),
        });
        self.core.started_at = Some(self.now);
        self.core.phase = Phase::Turn;
    }
}

impl RunnerRecord {
    pub(super) fn note_agent(&mut self, result: &CommandResult) {
        self.agent_pid = result.result["processId"].as_u64().and_then(|pid| pid.try_into().ok());
    }
}

/// The Runner's and the session's ids stay the same when a warm Runner moves to another run.
pub(super) fn identity(run: RunId, runner: String, session: String) -> Identity {
    Identity {
        environment_lease_id: format!("environment-{session}"),
        runner_instance_id: runner,
        run_id: run.to_string(),
        normalized_session_id: session,
        turn_id: format!("turn-{run}"),
        item_id: "item-1".into(),
    }
}

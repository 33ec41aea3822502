//! From admission to the start of the turn. Until then a Runner can be replaced freely.

use holdover_protocol::command::{CommandResult, CommandType, Prompt};
use holdover_protocol::credential::{Token, nonce};
use holdover_protocol::{CONNECT_PATH, Identity};
use holdover_storage::{RELEASE, RunId};
use serde_json::json;
use url::Url;

use super::timers::Timer;
use super::{Effect, Machine};
use crate::environment::{Launch, Place};
use crate::hold::{Action, HoldCode, Reason};
use crate::run::result::{Failure, FailureCode};
use crate::run::source::{Snapshot, Source};
use crate::run::state::{Conversation, Messages, Part, Phase, RunnerRecord};

const MAX_LAUNCHES: u32 = 5;

impl Machine {
    pub(super) fn find_source(&mut self) {
        if self.lineage.number == self.lineage.history_from {
            self.core.phase = Phase::Ready;
        } else if self.core.hold.is_none() && !self.pending.reading {
            self.pending.reading = true;
            self.effects.push(Effect::FindSource { fresh: self.core.fresh });
        }
    }

    pub(super) fn on_source(&mut self, source: Source) {
        self.pending.reading = false;
        if self.core.phase != Phase::Queued {
            return;
        }
        self.core.phase = Phase::Ready;
        match source {
            Source::NoPriorExecution { history } => {
                self.parts.remove(|part| matches!(part, Part::History(_)));
                history.into_iter().for_each(|history| self.parts.add(Part::History(history)));
            }
            Source::Recoverable(snapshot) => {
                let Snapshot { conversation, handoff } = *snapshot;
                self.core.conversation = Some(conversation);
                let run = self.fence.run.to_string();
                if let Some(runner) = handoff.filter(|runner| runner.identity.run_id == run) {
                    (self.core.runner, self.core.phase) = (Some(runner), Phase::Opened);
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
            return self.retire(false);
        }
        match self.core.phase {
            _ if self.pending.paused || self.pending.leaving || self.core.hold.is_some() => {}
            Phase::Ready if !self.pending.asking_environment => self.plan_launch(),
            Phase::Opened if self.takes_commands() => self.start_turn(),
            _ => {}
        }
    }

    /// Records a new Runner, with a new directory and so new sequences. The environment ends the
    /// session's earlier Runners, with proof, before it launches this one.
    fn plan_launch(&mut self) {
        let out_of_reach =
            |runner: &RunnerRecord| runner.place.host != self.here.host && !runner.dismissed;
        // One elsewhere has to be told to go, or to run out of grace.
        if self.core.runner.as_ref().is_some_and(out_of_reach) && !self.revoke_runner() {
            return;
        }
        self.disconnect();
        let previous = self.core.runner.take().map(|runner| runner.place);
        let session = self.lineage.session;
        let place = Place::new(
            &self.here.host,
            &self.spec.agent.environment.state_dir,
            self.lineage,
            previous,
        );
        self.core.runner = Some(RunnerRecord {
            identity: identity(
                self.fence.run,
                format!("runner-{}-{}", self.fence.run, place.launch),
                session.to_string(),
            ),
            place,
            process: None,
            process_fingerprint: self.spec.process_fingerprint(),
            version: RELEASE.into(),
            // A Runner only repeats this, so it names the launch, not the binary.
            digest: format!("sha256:{}", nonce()),
            grace: self.here.timing.reconnect_grace,
            ticket: Some(Token::generate()),
            lease: None,
            arriving: None,
            agent_pid: None,
            provider_session: None,
            away_since: Some(self.now),
            refusals: 0,
            dismissed: false,
        });
        self.core.launches += 1;
        self.core.phase = Phase::Starting;
        (self.core.last_command, self.cursors.source_seq) = (0, 0);
        (self.pending.launch_confirmed, self.pending.probes) = (false, 0);
        (self.pending.snapshots, self.pending.quiet_snapshots) = (0, 0);
        self.messages = Messages::default();
        self.timers.set(Timer::Start, None);
        self.parts.remove(|part| matches!(part, Part::Command(_)));

        let resume = self.core.conversation.as_ref().map(|c| c.provider_session.clone());
        self.command(CommandType::RunPrepare, &self.spec.prepare(resume));
        self.command(CommandType::SessionOpen, &json!({}));
    }

    /// Launching the same Runner twice starts it once, so an owner that finds no process on record
    /// simply launches.
    pub(super) fn confirm_launch(&mut self) {
        let wanted = self.core.phase == Phase::Starting
            && !(self.pending.launch_confirmed || self.pending.asking_environment);
        let runner = self.core.runner.as_ref().filter(|runner| wanted && runner.process.is_none());
        let Some((runner, ticket)) = runner.and_then(|r| Some((r, r.ticket.clone()?))) else {
            return;
        };
        self.effects.push(Effect::Launch(Box::new(Launch {
            place: runner.place.clone(),
            identity: runner.identity.clone(),
            ticket,
            connect_url: self.connect_url(self.fence.run),
            version: runner.version.clone(),
            digest: runner.digest.clone(),
            grace: runner.grace,
            silence: self.here.timing.lease / 3,
            runner: self.spec.agent.runner.clone(),
            env: self.spec.agent.env.clone(),
            workspace: self.spec.workspace(),
        })));
        (self.pending.launch_confirmed, self.pending.asking_environment) = (true, true);
    }

    /// The Runner is gone or useless before the turn, so another may be tried.
    pub(super) fn relaunch(&mut self, problem: &str) {
        if self.core.launches < MAX_LAUNCHES {
            self.core.phase = Phase::Ready;
        } else {
            let message = format!("{MAX_LAUNCHES} Runners were launched, and the last {problem}");
            self.fail(Failure::new(FailureCode::StartFailed, message));
        }
    }

    pub(super) fn on_start_overdue(&mut self) {
        let here = self.core.runner.as_ref().is_some_and(|r| r.place.host == self.here.host);
        let problem = match self.link {
            Some(_) => "did not open its agent's session in time.".into(),
            None => format!("did not reach {} in time.", self.here.public_url),
        };
        match self.link {
            _ if self.core.finished.is_some() => self.retire(true),
            _ if here => self.relaunch(&problem),
            // It cannot be ended from here, so no other may be launched.
            Some(_) => {
                self.fail(Failure::new(FailureCode::StartFailed, format!("The Runner {problem}")))
            }
            None => {}
        }
    }

    pub(super) fn on_start_result(&mut self, result: &CommandResult) {
        let resuming = self.core.conversation.as_ref().map(|c| c.provider_session.as_str());
        let opened = result.text("providerSessionId");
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
        if result.command_type == CommandType::SessionOpen && resuming.is_some() {
            // The reason may be agent content, so it goes to the sealed log and not into the hold.
            self.log(crate::log::Mark::Notice { message: format!("Resuming failed: {problem}") });
            let message = "The agent could not resume its session. The run's events say why.";
            let reason = Reason::new(HoldCode::ProviderSessionLost, message);
            self.hold(reason, &[Action::Retry, Action::Fresh]);
        } else if result.command_type == CommandType::SessionOpen {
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
        let unsettled = self.core.conversation.is_some() && self.spec.is_under_paperclip();
        self.core.phase = if unsettled { Phase::Settling } else { Phase::Opened };
    }

    /// From this commit on the turn may have begun, so it is never started again.
    fn start_turn(&mut self) {
        let history = match self.parts.remove(|part| matches!(part, Part::History(_))) {
            Some(Part::History(history)) => Some(history),
            _ => None,
        };
        let text = self.spec.turn_text(history.as_deref());
        self.command(CommandType::TurnStart, &Prompt { text });
        let session = self.core.runner.as_ref().and_then(|runner| runner.provider_session.clone());
        self.core.conversation.get_or_insert_with(|| Conversation {
            provider_session: session.unwrap_or_default(),
            cumulative: Default::default(),
        });
        self.core.started_at = Some(self.now);
        self.core.phase = Phase::Turn;
    }

    pub(super) fn connect_url(&self, run: RunId) -> Url {
        let mut url = self.here.public_url.clone();
        let secure = matches!(url.scheme(), "https" | "wss");
        // Only a scheme other than these four would be refused.
        let _ = url.set_scheme(if secure { "wss" } else { "ws" });
        url.set_path(&format!("{}{CONNECT_PATH}/{run}", url.path().trim_end_matches('/')));
        url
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

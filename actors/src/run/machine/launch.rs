//! Recording a Runner, having its environment launch it, and replacing it before the turn.

use std::time::Duration;

use holdover_config::environment::{Environment, Kind};
use holdover_protocol::CONNECT_PATH;
use holdover_protocol::command::CommandType;
use holdover_protocol::endpoint::Endpoint;
use holdover_storage::{RELEASE, RunId};
use serde_json::json;

use super::start::identity;
use super::timers::Timer;
use super::{Effect, Machine};
use crate::environment::{Launch, Place};
use crate::hold::{Action, HoldCode, Reason};
use crate::run::later;
use crate::run::result::{Failure, FailureCode};
use crate::run::state::{Messages, Phase, RunnerRecord};

const MAX_LAUNCHES: u32 = 5;
/// A closed connection keeps its port for a minute, which the launches together must outlast.
const PORTS_PAUSE: Duration = Duration::from_secs(20);

impl Machine {
    /// Records a new Runner, with a new directory and so new sequences. The environment ends the
    /// session's earlier Runners, with proof, before it launches this one.
    pub(super) fn plan_launch(&mut self) {
        if !self.is_rid_of_runner() {
            return;
        }
        self.disconnect();
        let previous = self.core.runner.take().map(|runner| runner.place);
        let session = self.lineage.session;
        let place = Place::new(&self.here.host, self.environment(), self.lineage, previous);
        let name = format!("runner-{}-{}", self.fence.run, place.launch);
        let identity = identity(self.fence.run, name, session.to_string());
        let resume = self.core.conversation.as_ref().map(|c| c.provider_session.clone());
        let prepare = self.spec.prepare(resume, &identity, &place.home());
        self.core.runner = Some(RunnerRecord {
            identity,
            place,
            process: None,
            process_fingerprint: self.spec.process_fingerprint(),
            version: RELEASE.into(),
            // A Runner only repeats this, so it names the launch, not the binary.
            digest: format!("sha256:{}", self.entropy.secret()),
            grace: self.here.timing.reconnect_grace,
            has_ca_bundle: self.dials_securely() && self.here.network.ca_bundle.is_some(),
            ticket: Some(self.entropy.secret().into()),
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
        self.core.last_command = 0;
        self.cursors.source_seq = 0;
        self.volatile.launch_requested = false;
        self.volatile.probes = 0;
        self.volatile.launch_untried = true;
        self.volatile.runner_removed = false;
        self.volatile.quiet_checks = 0;
        self.volatile.quiet_answers = 0;
        self.messages = Messages::default();
        self.timers.set(Timer::Start, None);
        self.withdraw_commands();

        self.command(CommandType::RunPrepare, &prepare);
        self.command(CommandType::SessionOpen, &json!({}));
    }

    /// Sees to the Runner on record, and says whether another may be planned now.
    fn is_rid_of_runner(&mut self) -> bool {
        let Some(runner) = &self.core.runner else { return true };
        if !self.environment().is_remote() {
            // One elsewhere has to be told to go, or to run out of grace.
            return self.reaches(&runner.place) || runner.dismissed || self.revoke_runner();
        }
        if !(self.volatile.runner_removed || self.volatile.termination_failed) {
            let (place, process) = (runner.place.clone(), runner.process);
            self.revoke_runner();
            self.effects.push(Effect::Terminate { place, process, patience: Duration::ZERO });
            self.volatile.asking_environment = true;
        }
        self.volatile.runner_removed
    }

    /// Launching the same Runner twice starts it once, so an owner that finds no process on record
    /// simply launches.
    pub(super) fn request_launch(&mut self) {
        let wanted = self.core.phase == Phase::Starting
            && !(self.volatile.launch_requested || self.volatile.asking_environment);
        let runner = self.core.runner.as_ref().filter(|runner| wanted && runner.process.is_none());
        let Some((runner, ticket)) = runner.and_then(|r| Some((r, r.ticket.clone()?))) else {
            return;
        };
        let ca_bundle = self.here.network.ca_bundle.as_deref().filter(|_| runner.has_ca_bundle);
        let (command, env) = self.spec.launch(&runner.identity, &runner.place.home());
        self.effects.push(Effect::Launch(Box::new(Launch {
            place: runner.place.clone(),
            identity: runner.identity.clone(),
            ticket,
            endpoint: self.endpoint(runner, self.fence.run),
            ca_bundle: ca_bundle.map(Into::into),
            private_network: self.here.network.private,
            version: runner.version.clone(),
            digest: runner.digest.clone(),
            grace: runner.grace,
            silence: self.here.timing.lease / 3,
            runner: command,
            env,
            workspace: self.spec.workspace(),
            repeated: !self.volatile.launch_untried,
        })));
        self.volatile.launch_requested = true;
        self.volatile.asking_environment = true;
        self.volatile.launching = true;
        self.volatile.launch_untried = false;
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

    /// The session's ports are the same at every launch, and any outgoing connection may have one.
    pub(super) fn relaunch_for_ports(&mut self) {
        self.relaunch(
            "found the loopback ports in use with which it locks Claude's session. Set \
             net.ipv4.ip_local_port_range to end below 49152 on its machine.",
        );
        let again = self.core.finished.is_none();
        self.core.ports_retry_at = again.then(|| later(self.now, PORTS_PAUSE));
    }

    pub(super) fn on_start_overdue(&mut self) {
        let in_reach = self.core.runner.as_ref().is_some_and(|runner| self.reaches(&runner.place));
        let problem = match self.link {
            Some(_) => "did not open its agent's session in time.".into(),
            None if self.environment().listen_port().is_some() => {
                "could not be dialled in time.".into()
            }
            None => format!("did not reach {} in time.", self.here.public_url),
        };
        match self.link {
            _ if self.core.finished.is_some() => self.retire_by_force(),
            None if let Some(fault) = &self.volatile.fault => {
                let name = &self.environment().name;
                let message = format!("The environment {name} cannot be used: {fault}");
                self.hold(Reason::new(HoldCode::EnvironmentUnreachable, message), &[Action::Retry]);
            }
            // Copying a program or making a sandbox has a limit of its own.
            None if self.volatile.launching && self.environment().is_remote() => {}
            _ if in_reach => self.relaunch(&problem),
            // It cannot be ended from here, so no other may be launched.
            Some(_) => {
                self.fail(Failure::new(FailureCode::StartFailed, format!("The Runner {problem}")))
            }
            None => {}
        }
    }

    pub(super) fn on_preparation_overdue(&mut self) {
        let message = "The agent's prepare command did not end within its prepare_timeout.";
        self.fail(Failure::new(FailureCode::StartFailed, message));
    }

    /// Whether a successor would be unable to finish what the environment is doing for this owner.
    pub(super) fn must_finish_launch(&self) -> bool {
        match self.environment().kind {
            // It may be on another machine.
            Kind::Local(_) => {
                self.core.phase == Phase::Starting && self.volatile.asking_environment
            }
            Kind::External(_) => self.volatile.launching,
            _ => false,
        }
    }

    pub(super) fn environment(&self) -> &Environment {
        &self.spec.agent.environment
    }

    /// Whether this server can ask about the Runner there, and end it.
    pub(super) fn reaches(&self, place: &Place) -> bool {
        self.environment().is_remote() || place.host == self.here.host
    }

    /// The Runner that the environment has to keep awake, and perhaps to dial.
    pub fn remote_runner(&self) -> Option<&Place> {
        self.core.runner.as_ref().filter(|_| self.environment().is_remote()).map(|it| &it.place)
    }

    /// The runs under whose names the Runner may be listening: two, until a warm move is complete.
    pub fn runner_names(&self) -> Vec<String> {
        let Some(runner) = &self.core.runner else { return Vec::new() };
        let previous = runner.arriving.iter().map(|receipt| &receipt.body.old_identity);
        [&runner.identity].into_iter().chain(previous).map(|it| it.run_id.clone()).collect()
    }

    /// How `runner` and a server meet for `run`.
    pub(super) fn endpoint(&self, runner: &RunnerRecord, run: RunId) -> Endpoint {
        if let Some(port) = self.environment().listen_port() {
            return Endpoint::listening(port, &run.to_string());
        }
        let (mut url, secure) = (self.here.public_url.clone(), self.dials_securely());
        // Only a scheme other than HTTP's and WebSocket's would be refused.
        let _ = url.set_scheme(if secure { "wss" } else { "ws" });
        url.set_path(&format!("{}{CONNECT_PATH}/{run}", url.path().trim_end_matches('/')));
        let bundle = (secure && runner.has_ca_bundle).then(|| runner.place.ca_bundle());
        let ca_bundle_path = bundle.map(|path| path.to_string_lossy().into_owned());
        Endpoint::Connect { connect_url: url.into(), ca_bundle_path }
    }

    fn dials_securely(&self) -> bool {
        matches!(self.here.public_url.scheme(), "https" | "wss")
    }
}

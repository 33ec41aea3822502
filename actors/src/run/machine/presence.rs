//! A Runner that is not connected: is it alive, and how long may it stay away?

use holdover_config::environment::Kind;
use holdover_storage::Status;

use super::timers::Timer;
use super::{Effect, Machine};
use crate::environment::{Fault, Place, Presence};
use crate::hold::{Action, HoldCode, Reason};
use crate::run::result::{Failure, FailureCode};
use crate::run::state::Phase;

/// How often a remote environment is asked to clear up after a Runner that has agreed to exit.
const CLEARING_PROBES: u32 = 5;

impl Machine {
    /// Asks after the Runner, or lets `advance` repeat a termination or a launch that failed.
    pub(super) fn probe(&mut self) {
        self.volatile.probes = self.volatile.probes.saturating_add(1);
        let Some(runner) = &self.core.runner else { return };
        let unlaunched = self.core.phase == Phase::Starting
            && runner.process.is_none()
            && runner.ticket.is_some();
        if self.is_ending_runner() {
            self.volatile.termination_failed = false;
        } else if unlaunched && self.volatile.fault.is_some() {
            self.volatile.launch_requested = false;
        } else {
            self.effects
                .push(Effect::Probe { place: runner.place.clone(), process: runner.process });
            self.volatile.asking_environment = true;
        }
    }

    /// Whether the reply to the Runner's launch was lost, and its process not asked for since.
    /// Without that, its exit could be hard to prove.
    pub(super) fn lacks_process(&self) -> bool {
        !matches!(self.environment().kind, Kind::Local(_) | Kind::External(_))
            && self.volatile.probes == 0
            && self.core.runner.as_ref().is_some_and(|runner| runner.process.is_none())
    }

    fn is_ending_runner(&self) -> bool {
        match self.core.phase {
            Phase::Retiring { .. } => true,
            Phase::Ready => self.environment().is_remote(),
            _ => false,
        }
    }

    /// The environment's answer to a launch, a probe or a termination.
    pub(super) fn on_presence(&mut self, place: &Place, answer: Result<Presence, Fault>) {
        self.volatile.asking_environment = false;
        let launched = std::mem::take(&mut self.volatile.launching);
        let remote = self.environment().is_remote();
        let may_live = matches!(
            answer,
            Ok(Presence::Alive(_) | Presence::Running | Presence::Unknown) | Err(_)
        );
        self.volatile.termination_failed = self.is_ending_runner() && may_live;
        let presence = match answer {
            Ok(_) if self.volatile.termination_failed && self.core.phase == Phase::Ready => {
                self.volatile.fault =
                    Some(Fault::new("it has no proof that the last Runner has ended"));
                Presence::Unknown
            }
            Ok(presence) => {
                self.forget_fault();
                presence
            }
            Err(fault) => {
                self.volatile.fault = Some(fault);
                Presence::Unknown
            }
        };
        let Some(runner) = self.core.runner.as_mut().filter(|runner| runner.place == *place) else {
            return;
        };
        if launched && remote && self.volatile.fault.is_none() && runner.lease.is_none() {
            // The time that the launch took is not held against the Runner.
            runner.away_since = Some(self.now);
            self.timers.set(Timer::Start, None);
        }
        let has_tried = !remote || self.volatile.probes >= CLEARING_PROBES;
        match presence {
            Presence::Alive(process) => runner.process = Some(process),
            Presence::Removed => {
                self.volatile.runner_removed = true;
                self.forget_runner();
            }
            // Nothing more can be learnt of a Runner out of sight than that it was told to go.
            Presence::Unknown if runner.dismissed && has_tried => self.forget_runner(),
            Presence::Running | Presence::Unknown => {}
            // Its last frames may still be in the socket.
            Presence::Exited { .. } | Presence::Absent if self.link.is_some() => {}
            Presence::Exited { diagnostics } => self.on_exit(&diagnostics),
            // It has connected, so its launch is long over.
            Presence::Absent if runner.lease.is_some() => self.on_exit(""),
            Presence::Absent => {}
        }
    }

    /// The environment has answered, or its Runner has.
    pub(super) fn forget_fault(&mut self) {
        self.volatile.fault = None;
        if self.core.hold_code() == Some(HoldCode::EnvironmentUnreachable) {
            self.core.hold = None;
            if let Some(runner) = &mut self.core.runner {
                runner.away_since = None;
            }
        }
    }

    fn on_exit(&mut self, diagnostics: &str) {
        let problem = format!("exited. {diagnostics}");
        match self.core.phase {
            _ if self.core.finished.is_some() || self.core.stop.is_some() => {
                self.give_up_on_runner()
            }
            Phase::Turn if self.core.turn_end.is_some() => self.end_turn(),
            Phase::Turn => {
                let message = format!("The Runner {}", problem.trim_end());
                self.fail(Failure::new(FailureCode::RunnerExited, message));
            }
            Phase::Queued | Phase::Ready => {}
            _ if self.core.hold_code() == Some(HoldCode::ProviderSessionLost) => {}
            _ => {
                self.core.hold = None;
                self.relaunch(problem.trim_end());
            }
        }
    }

    pub(super) fn note_absence(&mut self) {
        if let Some(runner) = &mut self.core.runner {
            runner.away_since = Some(self.now);
        }
    }

    pub(super) fn on_grace_over(&mut self) {
        let Some(runner) = &mut self.core.runner else { return };
        let host = runner.place.host.name.clone();
        if self.core.finished.is_some() || self.core.stop.is_some() {
            // It ends itself now, wherever it is.
            runner.dismissed = true;
            runner.away_since = None;
            return self.give_up_on_runner();
        }
        if matches!(self.core.phase, Phase::Queued | Phase::Ready) {
            runner.dismissed = true;
            runner.away_since = None;
            return;
        }
        let mut message = format!(
            "The Runner on {host} has been away for longer than its grace, and there is no proof \
             that it has exited."
        );
        if let Some(fault) = &self.volatile.fault {
            message += &format!(" Its environment cannot be asked: {fault}");
        }
        self.hold(Reason::new(HoldCode::RunnerUnreachable, message), &[Action::Retry]);
    }

    /// For a run that is finished or stopping, whose Runner is of no more use.
    pub(super) fn give_up_on_runner(&mut self) {
        self.finish(Status::Stopped, None);
        self.retire_by_force();
    }
}

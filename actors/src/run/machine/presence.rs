//! A Runner that is not connected: is it alive, and how long may it stay away?

use holdover_storage::Status;

use super::{Effect, Machine};
use crate::environment::{Place, Presence};
use crate::hold::{Action, HoldCode, Reason};
use crate::run::result::{Failure, FailureCode};
use crate::run::state::Phase;

impl Machine {
    pub(super) fn probe(&mut self) {
        self.pending.probes = self.pending.probes.saturating_add(1);
        if matches!(self.core.phase, Phase::Retiring { .. }) {
            self.pending.termination_failed = false;
        } else if let Some(runner) = &self.core.runner {
            self.effects
                .push(Effect::Probe { place: runner.place.clone(), process: runner.process });
            self.pending.asking_environment = true;
        }
    }

    pub(super) fn on_presence(&mut self, place: &Place, presence: Presence) {
        self.pending.asking_environment = false;
        self.pending.termination_failed = matches!(self.core.phase, Phase::Retiring { .. })
            && matches!(presence, Presence::Alive(_) | Presence::Unknown);
        let Some(runner) = self.core.runner.as_mut().filter(|runner| runner.place == *place) else {
            return;
        };
        match presence {
            Presence::Alive(process) => runner.process = Some(process),
            Presence::Removed => self.forget_runner(),
            // Nothing more can be learnt of a Runner elsewhere than that it was told to go.
            Presence::Unknown if runner.dismissed => self.forget_runner(),
            Presence::Unknown => {}
            // Its last frames may still be in the socket.
            Presence::Exited { .. } if self.link.is_some() => {}
            Presence::Exited { diagnostics } => self.on_exit(&diagnostics),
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
        self.core.runner.iter_mut().for_each(|runner| runner.away_since = Some(self.now));
    }

    pub(super) fn on_grace_over(&mut self) {
        let Some(runner) = &mut self.core.runner else { return };
        let host = runner.place.host.name.clone();
        if self.core.finished.is_some() || self.core.stop.is_some() {
            // It ends itself now, wherever it is.
            (runner.dismissed, runner.away_since) = (true, None);
            return self.give_up_on_runner();
        }
        if matches!(self.core.phase, Phase::Queued | Phase::Ready) {
            (runner.dismissed, runner.away_since) = (true, None);
            return;
        }
        let message = format!(
            "The Runner on {host} has been away for longer than its grace, and there is no proof \
             that it has exited."
        );
        self.hold(Reason::new(HoldCode::RunnerUnreachable, message), &[Action::Retry]);
    }

    /// For a run that is finished or stopping, whose Runner is of no more use.
    pub(super) fn give_up_on_runner(&mut self) {
        self.finish(Status::Stopped, None);
        self.retire(true);
    }
}

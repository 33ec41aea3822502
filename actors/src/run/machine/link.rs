//! The run's connection to its Runner: the welcome, frames, ACKs and the lease on it.

use std::time::Duration;

use holdover_protocol::controller::Inbound;
use holdover_protocol::credential::{Credential, Token};
use holdover_protocol::handshake::{Grant, Hello};
use holdover_protocol::message::{Ack, FromRunner, LeaseRenew, LeaseRenewed, ToRunner, Welcome};
use holdover_protocol::{ProtocolError, VERSION};
use jiff::Timestamp;

use super::{Effect, LinkId, Machine};
use crate::hold::{Action, HoldCode, Reason};
use crate::run::later;
use crate::run::state::{HelloAnswer, Phase};

/// The Runner renews at half of this, and its expiry is fatal, so it is far above any outage.
const CONNECTION_LEASE: Duration = Duration::from_secs(24 * 3600);
const MAX_REFUSALS: u32 = 3;

#[derive(Debug)]
pub(super) struct Link {
    pub id: LinkId,
    /// Checks the order of its events, and knows which are not acknowledged.
    pub inbound: Inbound,
    pub mode: Mode,
    /// The last command sent on this connection.
    pub sent: u64,
    /// Acknowledge at the end of the batch, whether or not the Runner is short of room.
    pub ack_soon: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// The Runner is this run's, and takes its commands.
    Open,
    /// The Runner is moving to the next run, and will repeat the result that asks for its receipt.
    Departing,
    /// It has dialled under this run's name, and has yet to confirm the move.
    Activating,
}

impl Machine {
    /// How to answer a hello. It changes nothing, as the Runner has proved nothing yet.
    pub fn answer_hello(&self, hello: &Hello, now: Timestamp) -> HelloAnswer {
        self.core.answer_hello(hello, now)
    }

    pub(super) fn on_attached(&mut self, id: LinkId, hello: &Hello, proven: &Grant) {
        // The run may have moved on since the challenge, which another owner's state may have fed.
        let still_good = match self.answer_hello(hello, self.now) {
            // A ticket's grant has a new expiry each time that it is made.
            HelloAnswer::Challenge(ticket) if ticket.lease_id.is_none() => {
                ticket.credential == proven.credential
            }
            HelloAnswer::Challenge(lease) => lease == *proven,
            HelloAnswer::NotYet | HelloAnswer::Refused(_) => false,
        };
        if !still_good {
            return self.effects.push(Effect::Disconnect(id));
        }
        self.disconnect();
        if self.core.hold_code() == Some(HoldCode::RunnerUnreachable) {
            self.core.hold = None;
        }
        self.forget_fault();
        let Some(runner) = &mut self.core.runner else { return };
        runner.away_since = None;

        // A Runner that came with its ticket is given a lease for its later connections.
        let token = proven.lease_id.is_none().then(|| Token::from(self.entropy.secret()));
        let lease = runner.lease.insert(match &token {
            None => proven.clone(),
            Some(token) => Grant {
                credential: Credential::of(token),
                lease_id: Some(format!("lease-{}", runner.identity.runner_instance_id)),
                expires_at: later(self.now, CONNECTION_LEASE),
                revocation_epoch: 0,
            },
        });
        let in_transition = hello.claims.warm_transition_id.is_some();
        let mode = match &runner.arriving {
            Some(_) if hello.claims.identity != runner.identity => Mode::Departing,
            Some(_) if in_transition => Mode::Activating,
            None if in_transition => Mode::Departing,
            _ => Mode::Open,
        };
        let receipt = runner.arriving.as_deref().filter(|_| mode == Mode::Activating);
        let welcome = Welcome {
            selected_version: VERSION,
            connection_lease_id: lease.lease_id.clone().unwrap_or_default(),
            connection_lease_token: token,
            connection_lease_expires_at_unix_ms: lease.expires_at.as_millisecond(),
            connection_lease_revocation_epoch: lease.revocation_epoch,
            connection_lease_renewal_version: Some(1),
            warm_transition_version: Some(1),
            max_frame_bytes: Some(self.spec.limits().frame_bytes),
            warm_transition: receipt.cloned(),
            warm_transition_phase: receipt.map(|_| "activated".into()),
            ..Welcome::default()
        };
        let inbound = Inbound::new(!self.spec.agent.keep_deltas);
        self.link = Some(Link { id, inbound, mode, sent: 0, ack_soon: false });
        self.volatile.probes = 0;
        self.volatile.rejoined_at = (self.core.phase == Phase::Turn).then_some(self.now);
        self.send(ToRunner::Welcome(Box::new(welcome)));
        if mode == Mode::Open {
            self.send(ToRunner::Ping);
        }
    }

    pub(super) fn on_frames(&mut self, id: LinkId, frames: Vec<FromRunner>) {
        for frame in frames {
            let Some(link) = self.link.as_mut().filter(|link| link.id == id) else { return };
            if let Some(runner) = self.core.runner.as_mut().filter(|_| link.mode == Mode::Open) {
                // Any frame shows that the welcome arrived, and that a move is complete.
                runner.ticket = None;
                runner.arriving = None;
            }
            match frame {
                FromRunner::Pong(pong) => {
                    link.inbound.pong(&pong);
                    self.volatile.replay_awaited_since = None;
                }
                FromRunner::Event(event) => {
                    if let Err(error) = self.on_event(&event) {
                        self.refuse(&error);
                    }
                }
                FromRunner::CommandResult(result) => self.on_result(&result),
                FromRunner::LeaseRenew(request) => self.renew_lease(request),
                FromRunner::WarmTransitionActivated(activation) => self.on_activated(activation),
            }
        }
    }

    pub(super) fn on_detached(&mut self, id: LinkId, refusal: Option<ProtocolError>) {
        match (self.link.as_ref().filter(|link| link.id == id), refusal) {
            (None, _) => {}
            (Some(_), Some(error)) => self.refuse(&error),
            (Some(_), None) => self.disconnect(),
        }
    }

    fn renew_lease(&mut self, request: LeaseRenew) {
        // A renewal would spoil a warm receipt, and is fatal behind a suspend.
        let steady = !matches!(self.core.phase, Phase::Attaching { .. } | Phase::Retiring { .. });
        let runner = self.core.runner.as_mut().filter(|runner| steady && runner.arriving.is_none());
        let Some(lease) = runner.and_then(|runner| runner.lease.as_mut()) else { return };
        let held = request.connection_lease_expires_at_unix_ms;
        // An older value means that our last answer was lost. It is repeated, not extended.
        if held == lease.expires_at.as_millisecond() {
            lease.expires_at = lease.expires_at.max(later(self.now, CONNECTION_LEASE));
        }
        let renewed = LeaseRenewed {
            previous_expires_at_unix_ms: held,
            connection_lease_expires_at_unix_ms: lease.expires_at.as_millisecond(),
            connection_lease_revocation_epoch: lease.revocation_epoch,
        };
        self.send(ToRunner::LeaseRenewed(renewed));
    }

    /// The Runner will send the same frame on its next connection, so this must not go on for ever.
    fn refuse(&mut self, error: &ProtocolError) {
        self.disconnect();
        let Some(runner) = &mut self.core.runner else { return };
        runner.refusals += 1;
        if runner.refusals < MAX_REFUSALS {
            return;
        }
        runner.refusals = 0;
        if self.core.finished.is_some() || self.core.stop.is_some() {
            return self.give_up_on_runner();
        }
        let code = match error {
            ProtocolError::EventGap { .. } => HoldCode::EventsMissing,
            _ => HoldCode::FramesRefused,
        };
        let message = format!("{MAX_REFUSALS} connections in a row were closed: {error}.");
        self.hold(Reason::new(code, message), &[Action::Retry]);
    }

    pub(super) fn disconnect(&mut self) {
        if let Some(link) = self.link.take() {
            self.effects.push(Effect::Disconnect(link.id));
        }
    }

    pub(super) fn send(&mut self, message: ToRunner) {
        if let Some(link) = &self.link {
            self.effects.push(Effect::Send(link.id, message));
        }
    }

    /// Outside a turn each event is taken as it comes: a Runner that is handing over or exiting
    /// may not answer a ping.
    pub(super) fn batches_events(&self) -> bool {
        matches!(self.core.phase, Phase::Starting | Phase::Turn)
    }

    /// Paperclip's Runner sends a batch of events and waits. The pong to our ping marks its end.
    pub(super) fn is_mid_batch(&self) -> bool {
        self.batches_events() && self.link.as_ref().is_some_and(|link| link.inbound.is_mid_batch())
    }

    pub(super) fn wants_ack(&self) -> bool {
        self.link
            .as_ref()
            .is_some_and(|link| link.inbound.needs_ack() || link.ack_soon && !self.is_mid_batch())
    }

    pub(super) fn take_ack(&mut self) -> Option<Effect> {
        let link = self.link.as_mut()?;
        link.ack_soon = false;
        let acked_source_seq = link.inbound.take_ack()?;
        Some(Effect::Send(link.id, ToRunner::Ack(Ack { acked_source_seq })))
    }
}

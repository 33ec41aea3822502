//! The warm transition: a live Runner moves from one run to the next.
//!
//! | Stage | Hello | Waits for |
//! | --- | --- | --- |
//! | Attached | old run | the ACK of the old run's last event |
//! | Offered | old run, transition id | the receipt, in answer to the result |
//! | Activating | new run, transition id | a welcome with the receipt, then the activation's ACK |

use serde::{Deserialize, Serialize};

use super::commands::acknowledges;
use super::connection::Connection;
use super::{Failure, Fatal, Hangup, Record, Runner};
use crate::ProtocolError;
use crate::command::{Command, CommandResult, CommandType, NextAuthority};
use crate::endpoint::Endpoint;
use crate::message::{Activation, CommandResultAck, FromRunner, Welcome};
use crate::warm::{Receipt, Standing};

/// A warm attach that has been executed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attach {
    pub(super) command: Command,
    pub(super) result: CommandResult,
    pub(super) next: Destination,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Destination {
    authority: NextAuthority,
    endpoint: Endpoint,
}

#[derive(Debug)]
pub(super) enum Transition {
    Offered(Box<Receipt>),
    Activating(Box<Receipt>),
}

impl Transition {
    pub fn id(&self) -> &str {
        let (Self::Offered(receipt) | Self::Activating(receipt)) = self;
        &receipt.transition_id
    }

    pub fn on_welcome(&self, welcome: &Welcome, open: &mut Connection) -> Result<(), Failure> {
        let Self::Activating(receipt) = self else { return Ok(()) };
        if welcome.warm_transition.as_ref() != Some(receipt)
            || welcome.warm_transition_phase.as_deref() != Some("activated")
        {
            return Err(Hangup::Receipt.into());
        }
        if !welcome.pending_commands.is_empty() {
            return Err(Fatal::CommandOutOfTurn.into());
        }
        let activation = Activation { transition_id: self.id().to_owned() };
        open.request(0, FromRunner::WarmTransitionActivated(activation));
        Ok(())
    }
}

impl Runner {
    /// Where this command sends the Runner, if anywhere, or why it cannot go there.
    pub(super) fn destination(
        &self,
        command: &Command,
    ) -> Result<Option<Destination>, &'static str> {
        if command.kind != CommandType::RunAttach {
            return Ok(None);
        }
        let authority = &command.payload.to_value()["paperclipNextAuthority"];
        if authority.is_null() {
            return Ok(None);
        }
        let authority = NextAuthority::deserialize(authority)
            .map_err(|_| "paperclipNextAuthority is malformed")?;
        let (old, new) = (&self.durable.identity, &authority.identity);
        if new.run_id == old.run_id
            || new.runner_instance_id != old.runner_instance_id
            || new.environment_lease_id != old.environment_lease_id
            || new.normalized_session_id != old.normalized_session_id
        {
            return Err("a warm attach must name another run of the same Runner and session");
        }
        if ![&new.run_id, &new.turn_id, &new.item_id].into_iter().all(|id| crate::is_valid_id(id)) {
            return Err("an id of the next run is not valid");
        }
        let endpoint = Endpoint::deserialize(&authority.connection).ok();
        let endpoint = endpoint.filter(|next| next.may_follow(&self.config.endpoint));
        let rule = "the next connection may change only a ws or wss connectUrl, or a listenPath";
        Ok(Some(Destination { endpoint: endpoint.ok_or(rule)?, authority }))
    }

    pub(super) fn is_moving(&self) -> bool {
        self.durable.attach.is_some() || self.is_activating()
    }

    pub(super) fn is_activating(&self) -> bool {
        matches!(self.transition, Some(Transition::Activating(_)))
    }

    /// A controller that relaunches a Runner for the run it was moving to has committed the move.
    pub(super) fn adopt_launch_identity(&mut self) -> Result<(), Fatal> {
        let launched = &self.config.identity;
        let next = self.durable.attach.as_ref().map(|attach| &attach.next.authority.identity);
        if next == Some(launched) {
            self.record(Record::Moved(launched.clone()));
        } else if *launched != self.durable.identity {
            return Err(Fatal::ForeignState);
        }
        Ok(())
    }

    /// Sends the held result, once on each connection, when the old run is acknowledged in full.
    pub(super) fn offer_transition(&mut self) {
        let outbox = &self.durable.outbox;
        let (Some(attach), Some(lease), Some(connection)) =
            (&self.durable.attach, &self.lease, self.link.open())
        else {
            return;
        };
        if connection.offered || outbox.acked() < outbox.last() {
            return;
        }
        // Built anew each time, because a challenge can bring news of a renewal.
        let standing = Standing {
            old_acked_source_seq: outbox.acked(),
            runner_version: self.config.runner_version.clone(),
            runner_digest: self.config.runner_digest.clone(),
            lease_id: lease.id.clone(),
            lease_expires_at_unix_ms: lease.expires_at,
            lease_revocation_epoch: lease.epoch,
        };
        let (old, next) = (self.durable.identity.clone(), attach.next.authority.clone());
        let receipt = Receipt::new(old, next, &attach.command, &attach.result, standing);
        self.transition = Some(Transition::Offered(Box::new(receipt)));
        connection.offered = true;
        connection.request(outbox.last(), FromRunner::CommandResult(attach.result.clone()));
    }

    pub(super) fn on_receipt(&mut self, ack: &CommandResultAck) -> Result<(), Failure> {
        let (Some(attach), Some(Transition::Offered(receipt))) =
            (&self.durable.attach, &self.transition)
        else {
            return Err(ProtocolError::Unexpected("no command_result_ack").into());
        };
        if !acknowledges(ack, &attach.result) || ack.warm_transition.as_ref() != Some(receipt) {
            return Err(Hangup::Receipt.into());
        }
        let next = attach.next.clone();
        self.transition = Some(Transition::Activating(receipt.clone()));
        self.config.endpoint = next.endpoint;
        self.record(Record::Moved(next.authority.identity));
        self.redial.forget_flaps();
        Err(Hangup::Moving.into())
    }

    pub(super) fn on_activated_ack(&mut self, ack: &Activation) -> Result<(), Failure> {
        let ours = |transition: &mut Transition| {
            matches!(transition, Transition::Activating(_)) && transition.id() == ack.transition_id
        };
        self.transition.take_if(ours).ok_or(Hangup::Receipt)?;
        if let Some(connection) = self.link.open() {
            connection.answered();
        }
        Ok(())
    }
}

//! The messages inside the secure channel.

use serde::{Deserialize, Serialize};

use crate::Limits;
use crate::command::{Command, CommandResult, CommandStatus, CommandType};
use crate::credential::Token;
use crate::event::Event;
use crate::warm::Receipt;

#[derive(Debug, Clone, PartialEq)]
#[allow(clippy::large_enum_variant)] // It is boxed wherever it waits.
pub enum ToRunner {
    Welcome(Box<Welcome>),
    Command(Command),
    Ack(Ack),
    Ping,
    LeaseRenewed(LeaseRenewed),
    CommandResultAck(Box<CommandResultAck>),
    WarmTransitionActivatedAck(Activation),
    Revoke(Revoke),
}

#[derive(Debug, Clone)]
pub enum FromRunner {
    Event(Event),
    CommandResult(CommandResult),
    Pong(Pong),
    LeaseRenew(LeaseRenew),
    WarmTransitionActivated(Activation),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Welcome {
    pub selected_version: u32,
    pub connection_lease_id: String,
    /// Only in reply to a ticket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_lease_token: Option<Token>,
    pub connection_lease_expires_at_unix_ms: i64,
    pub connection_lease_revocation_epoch: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_lease_renewal_version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_transition_version: Option<u32>,
    /// See [`Self::limits`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_frame_bytes: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending_commands: Vec<Command>,
    /// Holdover never sends this: a wrong value ends the Runner or discards its events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acked_source_seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_transition: Option<Receipt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_transition_phase: Option<String>,
}

impl Welcome {
    /// What the controller will send and take on this connection.
    pub fn limits(&self) -> Limits {
        let large = self.max_frame_bytes >= Some(Limits::BUILT_IN.frame_bytes);
        if large { Limits::BUILT_IN } else { Limits::PAPERCLIP }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ack {
    pub acked_source_seq: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Pong {
    pub lifecycle: String,
    /// Absent during a warm transition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acked_source_seq: Option<u64>,
    pub outbox_bytes: u64,
    /// Built-in Runner only: it sends without waiting for ACKs, until the unacknowledged events
    /// weigh this much.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streaming_window_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseRenew {
    pub connection_lease_expires_at_unix_ms: i64,
    pub connection_lease_revocation_epoch: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseRenewed {
    pub previous_expires_at_unix_ms: i64,
    pub connection_lease_expires_at_unix_ms: i64,
    pub connection_lease_revocation_epoch: u64,
}

/// Sent only for a suspend, a shutdown or a warm attach.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommandResultAck {
    pub command_id: String,
    pub command_type: CommandType,
    pub controller_seq: u64,
    pub status: CommandStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_transition: Option<Receipt>,
}

impl ToRunner {
    pub fn result_ack(result: &CommandResult, warm_transition: Option<Receipt>) -> Self {
        Self::CommandResultAck(Box::new(CommandResultAck {
            command_id: result.command_id.clone(),
            command_type: result.command_type,
            controller_seq: result.controller_seq,
            status: result.status,
            warm_transition,
        }))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Activation {
    pub transition_id: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revoke {
    pub revocation_epoch: u64,
}

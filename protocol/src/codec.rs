//! The envelope around each message in the secure channel, which ties it to one run.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::encoding::{parse, to_json};
use crate::event::Event;
use crate::message::{FromRunner, ToRunner, Welcome};
use crate::{Identity, PROTOCOL, ProtocolError, VERSION};

/// Names one connection. The controller chooses both ids and states them in its welcome.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    pub connection_id: String,
    pub connection_lease_id: String,
}

/// Puts one connection's messages into envelopes, and checks the envelopes of its peer.
#[derive(Debug, Clone)]
pub struct Codec {
    identity: Identity,
    binding: Binding,
}

#[derive(Serialize)]
struct Outgoing<'a, T> {
    protocol: &'static str,
    version: u32,
    kind: &'static str,
    #[serde(flatten)]
    identity: &'a Identity,
    #[serde(flatten)]
    binding: Option<&'a Binding>,
    payload: T,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OutgoingEvent<'a> {
    schema: &'static str,
    schema_version: u32,
    source_event_id: String,
    source_instance_id: &'a str,
    source_kind: &'static str,
    run_id: &'a str,
    normalized_session_id: &'a str,
    turn_id: &'a str,
    item_id: &'a str,
    #[serde(flatten)]
    event: &'a Event,
}

/// Spelled out rather than flattened, so that a delta is read without copying its ids.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Incoming<'a> {
    protocol: &'a str,
    version: u32,
    kind: &'a str,
    #[serde(borrow)]
    runner_instance_id: Cow<'a, str>,
    #[serde(borrow)]
    environment_lease_id: Cow<'a, str>,
    #[serde(borrow)]
    run_id: Cow<'a, str>,
    #[serde(borrow)]
    normalized_session_id: Cow<'a, str>,
    #[serde(borrow)]
    turn_id: Cow<'a, str>,
    #[serde(borrow)]
    item_id: Cow<'a, str>,
    connection_id: Option<String>,
    connection_lease_id: Option<String>,
    payload: &'a RawValue,
}

impl<'a> Incoming<'a> {
    fn check(json: &'a str, identity: &Identity) -> Result<Self, ProtocolError> {
        let envelope: Self = parse("envelope", json)?;
        if envelope.protocol != PROTOCOL || envelope.version != VERSION {
            return Err(ProtocolError::Version);
        }
        let ours = envelope.runner_instance_id == identity.runner_instance_id
            && envelope.environment_lease_id == identity.environment_lease_id
            && envelope.run_id == identity.run_id
            && envelope.normalized_session_id == identity.normalized_session_id
            && envelope.turn_id == identity.turn_id
            && envelope.item_id == identity.item_id;
        ours.then_some(envelope).ok_or(ProtocolError::Identity)
    }

    fn payload<T: Deserialize<'a>>(&self, what: &'static str) -> Result<T, ProtocolError> {
        parse(what, self.payload.get())
    }
}

impl Codec {
    /// The controller's end.
    pub fn new(identity: Identity, binding: Binding) -> Self {
        Self { identity, binding }
    }

    /// The Runner's end, which learns the binding from the first message.
    pub fn welcomed(identity: Identity, json: &str) -> Result<(Self, Welcome), ProtocolError> {
        let envelope = Incoming::check(json, &identity)?;
        if envelope.kind != "welcome" {
            return Err(ProtocolError::Unexpected("welcome"));
        }
        let welcome = envelope.payload("welcome")?;
        let ids = envelope.connection_id.zip(envelope.connection_lease_id);
        let (connection_id, connection_lease_id) =
            ids.ok_or(ProtocolError::Malformed("welcome"))?;
        Ok((Self { identity, binding: Binding { connection_id, connection_lease_id } }, welcome))
    }

    pub fn encode_to_runner(&self, message: &ToRunner) -> String {
        match message {
            ToRunner::Welcome(payload) => self.bound("welcome", payload),
            ToRunner::Command(payload) => self.bound("command", payload),
            ToRunner::Ack(payload) => self.bound("ack", payload),
            ToRunner::Ping => self.bound("ping", serde_json::Map::new()),
            ToRunner::LeaseRenewed(payload) => self.bound("lease_renewed", payload),
            ToRunner::CommandResultAck(payload) => self.bound("command_result_ack", payload),
            ToRunner::WarmTransitionActivatedAck(payload) => {
                self.bound("warm_transition_activated_ack", payload)
            }
            ToRunner::Revoke(payload) => self.bound("revoke", payload),
        }
    }

    pub fn decode_to_runner(&self, json: &str) -> Result<ToRunner, ProtocolError> {
        let envelope = Incoming::check(json, &self.identity)?;
        match envelope.kind {
            "command" => envelope.payload("command").map(ToRunner::Command),
            "ack" => envelope.payload("ack").map(ToRunner::Ack),
            "ping" => Ok(ToRunner::Ping),
            "lease_renewed" => envelope.payload("lease_renewed").map(ToRunner::LeaseRenewed),
            "command_result_ack" => {
                envelope.payload("command_result_ack").map(ToRunner::CommandResultAck)
            }
            "warm_transition_activated_ack" => {
                envelope.payload("activation").map(ToRunner::WarmTransitionActivatedAck)
            }
            "revoke" => envelope.payload("revoke").map(ToRunner::Revoke),
            _ => Err(ProtocolError::Unexpected("a controller's message")),
        }
    }

    pub fn encode_from_runner(&self, message: &FromRunner) -> String {
        match message {
            FromRunner::Event(event) => self.encode_event(event),
            FromRunner::CommandResult(payload) => self.envelope("command_result", None, payload),
            FromRunner::Pong(payload) => self.bound("pong", payload),
            FromRunner::LeaseRenew(payload) => self.bound("lease_renew", payload),
            FromRunner::WarmTransitionActivated(payload) => {
                self.bound("warm_transition_activated", payload)
            }
        }
    }

    /// Borrows the event, which stays in its outbox. A replay comes out the same, byte for byte.
    pub fn encode_event(&self, event: &Event) -> String {
        let identity = &self.identity;
        let payload = OutgoingEvent {
            schema: "paperclip.prp.event.v1",
            schema_version: 1,
            source_event_id: format!("event_{}_{}", identity.turn_id, event.source_seq),
            source_instance_id: &identity.runner_instance_id,
            source_kind: "runner",
            run_id: &identity.run_id,
            normalized_session_id: &identity.normalized_session_id,
            turn_id: &identity.turn_id,
            item_id: &identity.item_id,
            event,
        };
        self.envelope("event", None, payload)
    }

    pub fn decode_from_runner(&self, json: &str) -> Result<FromRunner, ProtocolError> {
        let envelope = Incoming::check(json, &self.identity)?;
        match envelope.kind {
            "event" => envelope.payload("event").map(FromRunner::Event),
            "command_result" => envelope.payload("command_result").map(FromRunner::CommandResult),
            "pong" => envelope.payload("pong").map(FromRunner::Pong),
            "lease_renew" => envelope.payload("lease_renew").map(FromRunner::LeaseRenew),
            "warm_transition_activated" => {
                envelope.payload("activation").map(FromRunner::WarmTransitionActivated)
            }
            _ => Err(ProtocolError::Unexpected("a Runner's message")),
        }
    }

    /// An envelope that also names the connection. Events and results outlive theirs, so they do not.
    fn bound(&self, kind: &'static str, payload: impl Serialize) -> String {
        self.envelope(kind, Some(&self.binding), payload)
    }

    fn envelope(
        &self,
        kind: &'static str,
        binding: Option<&Binding>,
        payload: impl Serialize,
    ) -> String {
        let identity = &self.identity;
        to_json(&Outgoing {
            protocol: PROTOCOL,
            version: VERSION,
            kind,
            identity,
            binding,
            payload,
        })
    }
}

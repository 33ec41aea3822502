//! The three plaintext messages that open a connection. The Runner speaks first.
//!
//! A controller parses the [`Hello`], finds its [`Grant`], sends [`Challenged::new`]'s text and
//! calls [`Challenged::verify`]. A Runner sends [`Hello::encode`] and calls [`respond`].

mod controller;
mod runner;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

pub use controller::{Challenged, Grant};
pub use runner::{Responded, respond};

use crate::canonical::Form;
use crate::channel::{Channel, End};
use crate::credential::{Credential, digest};
use crate::encoding::parse;
use crate::{Identity, PROTOCOL, ProtocolError, VERSION};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CredentialKind {
    Bootstrap,
    Lease,
}

/// What a Runner says of itself. The challenge repeats all of it, so both proofs cover it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claims {
    #[serde(flatten)]
    pub identity: Identity,
    pub credential_id: String,
    pub credential_kind: CredentialKind,
    pub client_nonce: String,
    pub runner_version: String,
    pub runner_digest: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_transition_version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_transition_id: Option<String>,
}

/// Where a Runner says it stands. No proof covers this, so a controller must not act on it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resume {
    pub acked_source_seq: u64,
    pub next_source_event_seq: u64,
    pub last_controller_command_seq: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    #[serde(flatten)]
    pub claims: Claims,
    pub protocol_min: u32,
    pub protocol_max: u32,
    #[serde(default)]
    pub resume: Resume,
}

impl Hello {
    pub fn encode(&self) -> String {
        encode("auth_hello", self)
    }

    pub fn decode(text: &str) -> Result<Self, ProtocolError> {
        decode("auth_hello", text)
    }
}

/// The terms of a credential, as a challenge states them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Challenge {
    #[serde(flatten)]
    pub claims: Claims,
    pub server_nonce: String,
    pub selected_version: u32,
    /// Null for a ticket.
    pub credential_lease_id: Option<String>,
    pub credential_expires_at: String,
    pub credential_expires_at_unix_ms: i64,
    pub revocation_epoch: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    credential_id: String,
    client_nonce: String,
    server_nonce: String,
    client_proof: String,
}

/// Everything that both ends derive from one challenge.
struct Proofs {
    server: String,
    client: String,
    binding: [u8; 32],
}

impl Proofs {
    fn new(credential: &Credential, unsigned_challenge: &Value) -> Self {
        let text = Form::Rust.render(unsigned_challenge);
        let text = text.as_bytes();
        let server = const_hex::encode(credential.mac("server-proof", &[text]));
        let client = const_hex::encode(credential.mac("client-proof", &[text, server.as_bytes()]));
        let binding = digest("session-binding", &[text, server.as_bytes(), client.as_bytes()]);
        Self { server, client, binding }
    }

    fn channel(&self, end: End, credential: &Credential) -> Channel {
        Channel::new(end, credential, &self.binding)
    }
}

fn check_proof(expected: &str, given: &str) -> Result<(), ProtocolError> {
    let equal: bool = expected.as_bytes().ct_eq(given.as_bytes()).into();
    equal.then_some(()).ok_or(ProtocolError::Proof)
}

fn encode(kind: &str, payload: &impl Serialize) -> String {
    json!({ "protocol": PROTOCOL, "version": VERSION, "kind": kind, "payload": payload })
        .to_string()
}

/// The envelope's version is not checked: newer Runners put their highest there.
fn decode<T: DeserializeOwned>(kind: &'static str, text: &str) -> Result<T, ProtocolError> {
    #[derive(Deserialize)]
    struct Envelope {
        protocol: String,
        kind: String,
        payload: Value,
    }
    let envelope: Envelope = parse(kind, text)?;
    if envelope.protocol != PROTOCOL || envelope.kind != kind {
        return Err(ProtocolError::Unexpected(kind));
    }
    T::deserialize(envelope.payload).map_err(|_| ProtocolError::Malformed(kind))
}

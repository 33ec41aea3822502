//! The receipt that moves a live Runner from one run to the next.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Identity;
use crate::canonical::Form;
use crate::command::{Command, CommandResult, NextAuthority};
use crate::encoding::to_value;

/// Both ends build this from the same facts, and the Runner moves only if the two are equal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    #[serde(flatten)]
    pub body: ReceiptBody,
    /// The digest of everything else.
    pub transition_id: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReceiptBody {
    schema: String,
    pub old_identity: Identity,
    pub new_identity: Identity,
    pub connection: Value,
    pub command_id: String,
    pub controller_seq: u64,
    pub command_fingerprint: String,
    pub result_digest: String,
    #[serde(flatten)]
    pub standing: Standing,
}

/// Where the old run and its Runner stand. The lease must not be renewed until the move is over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    /// The old run's last event.
    pub old_acked_source_seq: u64,
    pub runner_version: String,
    pub runner_digest: String,
    pub lease_id: String,
    pub lease_expires_at_unix_ms: i64,
    pub lease_revocation_epoch: u64,
}

impl Receipt {
    pub fn new(
        old_identity: Identity,
        next: NextAuthority,
        attach: &Command,
        result: &CommandResult,
        standing: Standing,
    ) -> Self {
        let body = ReceiptBody {
            schema: "paperclip.runner.warm-transition.v1".into(),
            old_identity,
            new_identity: next.identity,
            connection: next.connection,
            command_id: attach.command_id.clone(),
            controller_seq: attach.controller_seq,
            command_fingerprint: fingerprint(attach),
            result_digest: Form::Rust.digest(&to_value(result)),
            standing,
        };
        Self { transition_id: Form::Rust.digest(&to_value(&body)), body }
    }
}

/// Names a command by its content. An absent deadline or precondition counts as null.
pub fn fingerprint(command: &Command) -> String {
    let mut fields = to_value(command);
    for optional in ["deadlineAt", "precondition"] {
        fields[optional] = command.extra.get(optional).cloned().unwrap_or_default();
    }
    Form::Rust.digest(&fields)
}

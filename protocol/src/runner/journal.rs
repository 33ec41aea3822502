//! The commands that have been begun, so that none takes effect twice.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Fatal;
use crate::command::{Command, CommandResult, CommandStatus};
use crate::warm::fingerprint;

const KEPT_COMMANDS: usize = 128;

/// What came of executing a command.
#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Completed(Value),
    Failed(String),
    /// This Runner does not know how.
    Unsupported,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    fingerprint: String,
    pub(super) result: CommandResult,
}

impl Entry {
    /// Holds the answer that is right if the process dies before the command is finished.
    pub(super) fn begun(command: &Command) -> Self {
        let message = "the Runner ended while it was executing this command";
        let result = refusal(command, CommandStatus::Failed, "execution_indeterminate", message);
        Self { fingerprint: fingerprint(command), result }
    }

    pub(super) fn finished(command: &Command, outcome: Outcome) -> Self {
        let result = match outcome {
            Outcome::Completed(result) => answer(command, CommandStatus::Completed, result),
            Outcome::Failed(message) => {
                refusal(command, CommandStatus::Failed, "command_execution_failed", &message)
            }
            Outcome::Unsupported => {
                let message = "the built-in Runner does not support this command";
                refusal(command, CommandStatus::Rejected, "command_unsupported", message)
            }
        };
        Self { fingerprint: fingerprint(command), result }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Journal(VecDeque<Entry>);

impl Journal {
    pub fn last_seq(&self) -> u64 {
        self.0.back().map_or(0, |entry| entry.result.controller_seq)
    }

    /// The answer to a resend, or `None` for the next new command.
    pub fn recall(&self, command: &Command) -> Result<Option<CommandResult>, Fatal> {
        let (got, expected) = (command.controller_seq, self.last_seq() + 1);
        let earlier = self.0.iter().find(|Entry { result, .. }| {
            result.controller_seq == got || result.command_id == command.command_id
        });
        match earlier {
            Some(entry) if entry.fingerprint == fingerprint(command) => {
                Ok(Some(entry.result.clone()))
            }
            Some(_) => Err(Fatal::CommandChanged(got)),
            None if got == expected => Ok(None),
            None if got == 0 || got > expected => Err(Fatal::CommandGap { expected, got }),
            None => {
                let (code, message) = ("command_history_compacted", "its result is no longer kept");
                Ok(Some(refusal(command, CommandStatus::Rejected, code, message)))
            }
        }
    }

    pub fn put(&mut self, entry: Entry) {
        self.0.pop_back_if(|last| last.result.controller_seq == entry.result.controller_seq);
        if self.0.len() == KEPT_COMMANDS {
            self.0.pop_front();
        }
        self.0.push_back(entry);
    }
}

fn refusal(command: &Command, status: CommandStatus, code: &str, message: &str) -> CommandResult {
    answer(command, status, json!({ "code": code, "message": message }))
}

fn answer(command: &Command, status: CommandStatus, result: Value) -> CommandResult {
    CommandResult {
        command_id: command.command_id.clone(),
        command_type: command.kind,
        controller_seq: command.controller_seq,
        status,
        result,
        extra: Map::new(),
    }
}

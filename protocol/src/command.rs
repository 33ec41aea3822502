//! What a controller tells a Runner to do, and what comes of it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::acp::AcpSettings;
use crate::catalog::Catalog;
use crate::encoding::iso_time;
use crate::question::Response;
use crate::{Identity, JsonText};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandType {
    #[serde(rename = "run.prepare")]
    RunPrepare,
    #[serde(rename = "run.attach")]
    RunAttach,
    #[serde(rename = "run.cancel")]
    RunCancel,
    #[serde(rename = "session.open")]
    SessionOpen,
    #[serde(rename = "session.snapshot")]
    SessionSnapshot,
    #[serde(rename = "session.close")]
    SessionClose,
    #[serde(rename = "session.destroy")]
    SessionDestroy,
    #[serde(rename = "session.budget.increase")]
    SessionBudgetIncrease,
    #[serde(rename = "session.goal.get")]
    SessionGoalGet,
    #[serde(rename = "session.goal.set")]
    SessionGoalSet,
    #[serde(rename = "session.goal.clear")]
    SessionGoalClear,
    #[serde(rename = "interaction.receipt")]
    InteractionReceipt,
    #[serde(rename = "turn.start")]
    TurnStart,
    #[serde(rename = "turn.steer")]
    TurnSteer,
    #[serde(rename = "turn.interrupt")]
    TurnInterrupt,
    #[serde(rename = "turn.stop")]
    TurnStop,
    #[serde(rename = "semantic_tool.result")]
    ToolResult,
    #[serde(rename = "request.resolve")]
    RequestResolve,
    #[serde(rename = "runner.drain")]
    RunnerDrain,
    #[serde(rename = "runner.suspend")]
    RunnerSuspend,
    #[serde(rename = "runner.shutdown")]
    RunnerShutdown,
}

impl CommandType {
    pub fn is_about_goal(self) -> bool {
        matches!(self, Self::SessionGoalGet | Self::SessionGoalSet | Self::SessionGoalClear)
    }

    /// Whether the Runner exits once this command's result is acknowledged.
    pub fn ends_runner(self) -> bool {
        matches!(self, Self::RunnerSuspend | Self::RunnerShutdown)
    }
}

/// A command as it is stored and sent. A resend must match it in every field.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    pub schema: String,
    pub command_id: String,
    pub controller_seq: u64,
    #[serde(rename = "type")]
    pub kind: CommandType,
    pub issued_at: String,
    pub payload: JsonText,
    /// Fields that other controllers add. They count towards a command's fingerprint.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

impl Command {
    pub fn new(seq: u64, kind: CommandType, payload: &impl Serialize, now: Timestamp) -> Self {
        let version = if kind.is_about_goal() { 2 } else { 1 };
        Self {
            schema: format!("paperclip.prp.command.v{version}"),
            command_id: format!("command-{seq}"),
            controller_seq: seq,
            kind,
            issued_at: iso_time(now),
            payload: JsonText::of(payload),
            extra: Map::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandStatus {
    Completed,
    Failed,
    Rejected,
    Indeterminate,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommandResult {
    pub command_id: String,
    pub command_type: CommandType,
    pub controller_seq: u64,
    pub status: CommandStatus,
    #[serde(default)]
    pub result: Value,
    /// Fields that newer Runners add. They count towards a result's digest.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

impl CommandResult {
    /// The `code` of a start that would fail in the same way however often it was tried.
    pub const REFUSED: &str = "start_refused";

    pub fn is_refusal(&self) -> bool {
        self.text("code") == Some(Self::REFUSED)
    }

    /// Why the command did nothing, if so. `completed` can wrap a rejection.
    pub fn failure(&self) -> Option<&str> {
        let refused =
            self.status != CommandStatus::Completed || self.result["status"] == "rejected";
        let reason = ["message", "reason", "code"].into_iter().find_map(|key| self.text(key));
        refused.then(|| reason.unwrap_or("the Runner gave no reason"))
    }

    /// A string member of the result.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.result[key].as_str()
    }
}

/// The payload of `run.prepare` and `run.attach`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prepare {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<ProviderDescriptor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_contract: Option<CompletionContract>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authorized_tools: Option<Catalog>,
    /// Present when a warm Runner is to move to another run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paperclip_next_authority: Option<NextAuthority>,
}

/// Which agent a Runner is to start.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProviderDescriptor {
    /// `acp` or `scripted` under the built-in Runner; the others are Paperclip's.
    pub kind: String,
    pub provider: String,
    pub driver: String,
    pub provider_version: String,
    /// ACPX refuses this and `args` as unknown.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub command: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    pub cwd: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The provider's session to resume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_session_id: Option<String>,
    /// Built-in Runner only: the controller drops deltas, so completed messages must be whole.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub whole_messages: bool,
    /// Built-in Runner only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acp: Option<AcpSettings>,
    /// Built-in Runner only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preparation: Option<Preparation>,
    /// What else one of Paperclip's providers is told.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

/// A command that is run in the workspace before a new session's agent starts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preparation {
    pub command: Vec<String>,
    /// Added to its environment.
    pub env: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CompletionContract {
    pub revision: String,
    pub criterion_ids: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NextAuthority {
    pub identity: Identity,
    /// Such as `{"mode":"connect","connectUrl":…}`. A receipt repeats it as it came.
    pub connection: Value,
}

/// The payload of `turn.start` and `turn.steer`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prompt {
    pub text: String,
    /// ACPX has the controller name a new turn. Other providers name their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<String>,
}

/// The payload of `semantic_tool.result`. A controller keeps the result as a [`JsonText`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult<Json = Value> {
    pub call_id: String,
    pub operation_id: String,
    pub result: Json,
    #[serde(default)]
    pub is_error: bool,
    /// Built-in Runner only: the call had no effect, so a repeat of it is to be made afresh.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
}

/// The payload of `request.resolve`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resolution {
    pub request_id: String,
    pub response: Response,
}

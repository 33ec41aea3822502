//! What a checkpoint holds of a run. Field names here are a stored format.

use std::time::Duration;

use holdover_protocol::command::{Command, ToolResult};
use holdover_protocol::credential::{Credential, Token};
use holdover_protocol::event::{Questions, ToolCall, TurnEnd};
use holdover_protocol::goal::Goal;
use holdover_protocol::handshake::{CredentialKind, Grant, Hello};
use holdover_protocol::warm::Receipt;
use holdover_protocol::{Identity, JsonText, ProtocolError};
use holdover_storage::{CallId, Counts, DecisionId, Hold, RunId, Status, Stop};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::result::{Failure, RunResult};
use crate::environment::{Place, Process};
use crate::hold::HoldCode;

/// The sealed part of a run's head row.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub core: Core,
    pub messages: Messages,
    /// The numbers of the live parts, so that a missing one is noticed.
    pub parts: Vec<i32>,
    /// The last number that a part was given.
    pub last_part: i32,
}

/// Any change here is committed before anything is done about it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Core {
    pub phase: Phase,
    pub runner: Option<RunnerRecord>,
    /// How many Runners have been tried.
    pub launches: u32,
    /// The last one found its ports in use, so no other is launched before this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports_retry_at: Option<Timestamp>,
    /// The number of the last command to the current Runner.
    pub last_command: u64,
    /// Set from the start of the session's first turn on.
    pub conversation: Option<Conversation>,
    /// An operator has given up on the session's earlier conversation.
    pub fresh: bool,
    /// When the turn was ordered.
    pub started_at: Option<Timestamp>,
    /// The Runner has reported that the turn began.
    pub turn_started: bool,
    pub turn_end: Option<TurnEnd>,
    /// An imported Runner that was given no contract sends nothing after the turn's end.
    pub ends_with_turn: bool,
    /// The Runner could not deliver something that the agent may still be waiting for.
    pub undelivered: Option<String>,
    /// Under ACPX, which is how Paperclip's Runner runs Claude: the calls that the agent still
    /// waits for, and since when.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaited: Vec<(String, Timestamp)>,
    /// Calls whose results the agent is not known to have waited for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unheard: Vec<Unheard>,
    /// As the agent last reported it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<Goal>,
    pub tool_calls: u64,
    pub usage: Option<Counts>,
    /// A report could not be read, or is lost.
    pub usage_has_gaps: bool,
    pub stop: Option<Stopping>,
    pub hold: Option<Hold>,
    /// How the run ended. Its Runner may be seen to for long after that.
    pub finished: Option<Status>,
    pub failure: Option<Failure>,
    /// The Runner that this run has passed on.
    pub handoff: Option<RunnerRecord>,
}

/// How far the run has got. The [machine](super::machine) draws their order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// What the session's earlier runs left is not known yet.
    #[default]
    Queued,
    /// A Runner is needed.
    Ready,
    /// One is being launched, and its agent's session opened.
    Starting,
    /// A resumed agent is being left to say what it has to, which would derail a new turn.
    Settling,
    /// The turn can start.
    Opened,
    /// The agent has been given the prompt.
    Turn,
    /// The run is finished, and its Runner waits for a follow-up.
    Idle { until: Timestamp },
    /// A follow-up is waiting. The agent's last events are being drained.
    Quiescing,
    /// The Runner has been told to move to this run.
    Attaching { target: RunId },
    /// The Runner is to exit. Unless `forced`, it is asked first.
    Retiring { forced: bool },
    /// Nothing is left but to close the run.
    Done,
}

/// All that any owner needs to launch a Runner, let it in, and end it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunnerRecord {
    pub identity: Identity,
    pub place: Place,
    /// Once its environment has named one.
    pub process: Option<Process>,
    /// Of the settings that it was launched with. A follow-up with others needs a new Runner.
    pub process_fingerprint: String,
    /// With `digest`, what each hello has to repeat.
    pub version: String,
    pub digest: String,
    /// How long it goes on with no server.
    pub grace: Duration,
    /// Its directory has the operator's CA bundle.
    #[serde(default)]
    pub has_ca_bundle: bool,
    /// Good until the Runner shows that a welcome reached it. Kept whole, so that any owner can
    /// finish the launch.
    pub ticket: Option<Token>,
    /// What lets it in after its first connection.
    pub lease: Option<Grant>,
    /// Present until the Runner has moved from the previous run to this one.
    pub arriving: Option<Box<Receipt>>,
    pub agent_pid: Option<u32>,
    /// The agent's own id for its conversation.
    pub provider_session: Option<String>,
    /// The start of its grace, while it is not connected.
    pub away_since: Option<Timestamp>,
    /// Connections in a row that ended on a refused frame.
    pub refusals: u32,
    /// It has confirmed that it is exiting, or has been told that it must.
    pub dismissed: bool,
}

/// What the session's next run continues.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conversation {
    pub provider_session: String,
    /// The provider's own running total, from which each run's usage is a difference.
    pub cumulative: Counts,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stopping {
    pub request: Stop,
    /// When the next, harder step is taken.
    pub deadline: Timestamp,
    /// The agent did not heed the interrupt, and is being ended.
    pub ending: bool,
}

/// A call with an effect, which the agent may have been told had timed out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unheard {
    pub call_id: String,
    /// Of its tool and input.
    pub digest: String,
    pub since: Timestamp,
}

/// Numbers the agent's messages. It moves with the event cursor, and needs no commit of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Messages {
    pub last: u32,
    /// The provider's item ids and our numbers, for messages that are not complete.
    pub open: Vec<(String, u32)>,
}

/// Something large and unfinished. It is written once, and removed when it is settled.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// One that the Runner has not answered.
    Command(Command),
    Call(PendingCall),
    Decision {
        id: DecisionId,
        subject: Subject,
    },
    /// A call's result that is not yet known to be in time.
    Reply(ToolResult<JsonText>),
    /// The accepted finish or block call.
    Result(RunResult),
    /// A result that the next event will show to be the agent's or made up.
    Proposal(serde_json::Value),
    /// The end of the task's earlier conversation, to go with a new session's first prompt.
    History(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PendingCall {
    /// Ours, which the tool and viewers see. `call` has the Runner's.
    pub id: CallId,
    pub call: ToolCall<JsonText>,
    pub since: Timestamp,
    /// The agent has stopped waiting for it, so no attempt is to begin that need not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub abandoned: bool,
}

impl PendingCall {
    pub(crate) fn new(id: CallId, call: &ToolCall, since: Timestamp) -> Self {
        let call = ToolCall {
            call_id: call.call_id.clone(),
            operation_id: call.operation_id.clone(),
            input: JsonText::of(&call.input),
        };
        Self { id, call, since, abandoned: false }
    }
}

/// What a decision is about.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Approval(PendingCall),
    Questions(Questions),
}

/// The answer to a Runner's hello.
#[derive(Debug, Clone, PartialEq)]
pub enum HelloAnswer {
    /// It has to prove that it holds this credential.
    Challenge(Grant),
    /// The Runner may be on its way from one run to the next.
    NotYet,
    Refused(ProtocolError),
}

impl Core {
    pub fn hold_code(&self) -> Option<HoldCode> {
        self.hold.as_ref()?.code.parse().ok()
    }

    pub fn answer_hello(&self, hello: &Hello, now: Timestamp) -> HelloAnswer {
        // It would only send the same frame again.
        if let Some(HoldCode::FramesRefused | HoldCode::EventsMissing) = self.hold_code() {
            return HelloAnswer::Refused(ProtocolError::Unexpected(
                "no Runner while the run is held",
            ));
        }
        let Some(runner) = &self.runner else {
            return match self.phase {
                Phase::Queued | Phase::Done => HelloAnswer::NotYet,
                _ => HelloAnswer::Refused(ProtocolError::Credential),
            };
        };
        match runner.grant_for(hello, now) {
            Ok(grant) => HelloAnswer::Challenge(grant),
            Err(error) => HelloAnswer::Refused(error),
        }
    }
}

impl RunnerRecord {
    fn grant_for(&self, hello: &Hello, now: Timestamp) -> Result<Grant, ProtocolError> {
        let claims = &hello.claims;
        let grant = match claims.credential_kind {
            CredentialKind::Lease => self.lease.clone(),
            // A ticket has no expiry of its own: a launch that takes too long is replaced.
            CredentialKind::Bootstrap => self.ticket.as_ref().map(|ticket| Grant {
                credential: Credential::of(ticket),
                lease_id: None,
                expires_at: super::later(now, self.grace),
                revocation_epoch: 0,
            }),
        };
        let grant = grant.ok_or(ProtocolError::Credential)?;
        let previous = self.arriving.as_ref().map(|receipt| &receipt.body.old_identity);
        let identity = previous.filter(|old| **old == claims.identity).unwrap_or(&self.identity);
        grant.admits(hello, identity, now)?;
        let as_launched =
            claims.runner_version == self.version && claims.runner_digest == self.digest;
        as_launched.then_some(grant).ok_or(ProtocolError::Identity)
    }
}

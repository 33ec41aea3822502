//! What a Runner reports. Events are numbered from 1 in each run, and replayed until acknowledged.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::ProtocolError;
use crate::acp::Aside;
use crate::canonical::content_digest;
use crate::encoding::parse;
use crate::goal::GoalReport;
use crate::question::{Permission, Question};

/// An event without the ids of its run, which the codec adds and checks.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub source_seq: u64,
    pub event_type: String,
    /// 0 for control, 1 for completed items, 2 for progress.
    pub priority: u8,
    pub emitted_at: String,
    pub payload: Box<RawValue>,
}

impl Event {
    /// The room that this event takes in the built-in Runner's outbox. Both ends count alike, so
    /// the controller knows when to acknowledge.
    pub fn weight(&self) -> u64 {
        self.payload.get().len() as u64 + 128
    }

    /// Reads the payload, for the types that a controller acts on.
    pub fn body(&self) -> Result<Body, ProtocolError> {
        let json = self.payload.get();
        Ok(match self.event_type.as_str() {
            "item.delta" => Item::agent_text(json)?.map_or(Body::Progress, Body::Delta),
            "item.completed" => match Item::agent_text(json)? {
                Some(message) => Body::Message(message),
                None => parse("item", json).map_or(Body::Progress, Body::Aside),
            },
            "item.started" | "tool.execution.started" => Body::Progress,
            "semantic_tool.input" => Body::ToolCall(ToolCall::parse(json)?),
            "runtime_request.created" => Body::Questions(Questions::parse(json)?),
            "runtime_request.cancelled" => {
                let payload: Value = parse("cancellation", json)?;
                payload["requestId"].as_str().map_or(Body::Other, |id| Body::Abandoned(id.into()))
            }
            "usage.reported" => Body::Usage(parse("usage report", json).ok()),
            "turn.started" => Body::TurnStarted,
            "turn.completed" => Body::TurnEnded(TurnEnd::Completed),
            "turn.interrupted" | "turn.cancelled" => Body::TurnEnded(TurnEnd::Interrupted),
            "turn.failed" => {
                let payload: Value = parse("turn.failed", json)?;
                let error = &payload["error"];
                let reason = error["message"].as_str().or(error.as_str()).map(str::to_owned);
                Body::TurnEnded(TurnEnd::Failed { reason })
            }
            "session.goal.snapshot" | "session.goal.updated" | "session.goal.cleared" => {
                parse("goal", json).map_or(Body::Other, Body::Goal)
            }
            "run.result.proposed" => parse("result", json).map_or(Body::Progress, Body::Proposal),
            "run.terminal" => Body::Terminal,
            _ => Body::Other,
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Body {
    /// A piece of an agent's message.
    Delta(AgentText),
    /// The end of an agent's message. Paperclip's Runner cuts its text at 4,000 characters.
    Message(AgentText),
    /// Says only that something is under way.
    Progress,
    ToolCall(ToolCall),
    Questions(Questions),
    /// The agent has stopped waiting for the tool call or the questions with this id.
    Abandoned(String),
    Aside(Aside),
    /// `None` when the report cannot be read.
    Usage(Option<UsageReport>),
    Goal(GoalReport),
    /// A result: the agent's, or one that Paperclip's Runner has made up as the turn ends.
    Proposal(Value),
    TurnStarted,
    TurnEnded(TurnEnd),
    /// The last event of a turn.
    Terminal,
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnEnd {
    Completed,
    Interrupted,
    Failed { reason: Option<String> },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentText {
    pub item_id: String,
    /// ACPX has one item for a whole turn, and tells its messages apart by this. Its one
    /// `item.completed` has none, and is the last of them.
    pub part: Option<String>,
    pub text: String,
    /// Built-in Runner only: this `item.completed` is one piece of a long message, not the last.
    pub more: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item<'a> {
    item_id: Option<String>,
    provider_item_id: Option<String>,
    #[serde(borrow)]
    kind: Option<&'a RawValue>,
    text: Option<String>,
    #[serde(default)]
    more: bool,
}

impl Item<'_> {
    fn agent_text(json: &str) -> Result<Option<AgentText>, ProtocolError> {
        let item: Item = parse("item", json)?;
        let from_agent = item.kind.is_some_and(|kind| kind.get() == r#""agentMessage""#);
        Ok(from_agent.then(|| AgentText {
            item_id: item.item_id.unwrap_or_default(),
            part: item.provider_item_id,
            text: item.text.unwrap_or_default(),
            more: item.more,
        }))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCall<Json = Value> {
    pub call_id: String,
    pub operation_id: String,
    pub input: Json,
}

impl ToolCall {
    fn parse(json: &str) -> Result<Self, ProtocolError> {
        let mut payload: Value = parse("tool call", json)?;
        let fields = payload.get_mut("semantic_tool").map(Value::take).unwrap_or_default();
        if fields["content"]["digest"] != content_digest(&fields["input"]) {
            return Err(ProtocolError::Digest);
        }
        Self::deserialize(fields).map_err(|_| ProtocolError::Malformed("tool call"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Questions {
    pub request_id: String,
    pub questions: Vec<Question>,
    /// What the one question is about, if it asks for permission.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission: Option<Permission>,
}

impl Questions {
    fn parse(json: &str) -> Result<Self, ProtocolError> {
        let payload: Value = parse("question", json)?;
        let request = &payload["request"];
        let request_id = request["requestId"].as_str().map(str::to_owned);
        let questions = Vec::deserialize(&request["input"]["questions"]).ok();
        let permission = Permission::deserialize(&request["permission"]).ok();
        request_id
            .zip(questions)
            .map(|(request_id, questions)| Self { request_id, questions, permission })
            .ok_or(ProtocolError::Malformed("question"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UsageReport {
    /// For the provider's whole session, across runs.
    pub cumulative: Tokens,
    /// Despite its name, the latest model call only.
    pub run_delta: Option<Tokens>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub input_tokens: u64,
    pub output_tokens: u64,
    #[serde(default)]
    pub cache_read_tokens: u64,
    #[serde(default)]
    pub cache_write_tokens: u64,
    /// Zero when the provider reports no cost.
    #[serde(default)]
    pub provider_cost_usd: f64,
}

impl Tokens {
    pub fn add(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(more.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
        // JSON has no infinity.
        self.provider_cost_usd = (self.provider_cost_usd + more.provider_cost_usd).min(f64::MAX);
    }
}

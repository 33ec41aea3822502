//! What a Runner reports. Events are numbered from 1 in each run, and replayed until acknowledged.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::ProtocolError;
use crate::canonical::content_digest;
use crate::error::parse;
use crate::question::Question;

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
            "item.completed" => Item::agent_text(json)?.map_or(Body::Progress, Body::Message),
            "item.started" | "tool.execution.started" => Body::Progress,
            "semantic_tool.input" => Body::ToolCall(ToolCall::parse(json)?),
            "runtime_request.created" => Body::Questions(Questions::parse(json)?),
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
    /// `None` when the report cannot be read.
    Usage(Option<UsageReport>),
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
    pub text: String,
    /// Built-in Runner only: this `item.completed` is one piece of a long message, not the last.
    pub more: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item<'a> {
    item_id: Option<String>,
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
            text: item.text.unwrap_or_default(),
            more: item.more,
        }))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCall {
    pub call_id: String,
    pub operation_id: String,
    pub input: Value,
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
}

impl Questions {
    fn parse(json: &str) -> Result<Self, ProtocolError> {
        let payload: Value = parse("question", json)?;
        let request = &payload["request"];
        let request_id = request["requestId"].as_str().map(str::to_owned);
        let questions = Vec::deserialize(&request["input"]["questions"]).ok();
        request_id
            .zip(questions)
            .map(|(request_id, questions)| Self { request_id, questions })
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

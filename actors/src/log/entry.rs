//! What a run's log is made of. Names here are a stored format.

use holdover_protocol::JsonText;
use holdover_protocol::acp::{Activity, PlanEntry};
use holdover_protocol::goal::Goal;
use holdover_storage::{CallId, Counts, DecisionId, Generation, Position, ServerId, Status};
use jiff::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::decision::{Answer, Request};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The log's position just before this entry.
    pub start: Position,
    pub body: Body,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    /// Agent text. A replay gives the same bytes, so viewers may have it before it is committed.
    Text { message: u32, text: String },
    /// Agent text that is never stored, and takes up no position.
    Preview { message: u32, text: String },
    /// Anything else. Viewers get it only once it is committed.
    Mark {
        at: Timestamp,
        #[serde(deserialize_with = "read_mark")]
        mark: Mark,
    },
}

#[derive(
    Debug, Clone, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, schemars::JsonSchema,
)]
#[serde(tag = "type", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Mark {
    Prompt {
        text: String,
    },
    Steer {
        text: String,
    },
    Status {
        status: Status,
    },
    Owner {
        server: ServerId,
        generation: Generation,
    },
    TurnStarted,
    ToolCall {
        call: CallId,
        tool: String,
        #[schemars(with = "Value")]
        input: JsonText,
    },
    ToolResult {
        call: CallId,
        tool: String,
        #[schemars(with = "Value")]
        result: JsonText,
        is_error: bool,
    },
    Decision {
        id: DecisionId,
        request: Request,
    },
    Answer {
        id: DecisionId,
        answer: Answer,
    },
    /// The agent stopped waiting for this decision, so it is no longer open.
    Withdrawn {
        id: DecisionId,
    },
    Activity(Box<Activity>),
    Plan {
        entries: Vec<PlanEntry>,
    },
    // The API shows its counts in another form.
    #[schemars(skip)]
    Usage(Counts),
    Goal {
        goal: Option<Goal>,
    },
    Notice {
        message: String,
    },
    Runner {
        event_type: String,
        source_seq: u64,
        #[schemars(with = "Value")]
        payload: JsonText,
    },
    /// The controller that the run was imported from acknowledged these events and kept none.
    Gap {
        first: u64,
        last: u64,
    },
    /// Written by a newer release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// serde takes a tagged enum apart value by value, which for a tool's input or result can need
/// forty times its size. So those two marks are read as plain structs.
fn read_mark<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Mark, D::Error> {
    #[derive(Deserialize)]
    struct Tag {
        r#type: String,
    }
    #[derive(Deserialize)]
    struct OfTool {
        call: CallId,
        tool: String,
        #[serde(rename = "input", alias = "result")]
        content: JsonText,
        #[serde(default)]
        is_error: bool,
    }
    let read = |json: &str| match serde_json::from_str::<Tag>(json)?.r#type.as_str() {
        "tool_call" => {
            let OfTool { call, tool, content: input, .. } = serde_json::from_str(json)?;
            Ok(Mark::ToolCall { call, tool, input })
        }
        "tool_result" => {
            let OfTool { call, tool, content: result, is_error } = serde_json::from_str(json)?;
            Ok(Mark::ToolResult { call, tool, result, is_error })
        }
        _ => serde_json::from_str::<Mark>(json),
    };
    read(Box::<RawValue>::deserialize(deserializer)?.get()).map_err(D::Error::custom)
}

impl Entry {
    /// The log's position just after this entry.
    pub fn end(&self) -> Position {
        let Position { marks, text: offset } = self.start;
        match &self.body {
            Body::Text { text, .. } => Position { marks, text: offset + text.len() as i64 },
            Body::Preview { .. } => self.start,
            Body::Mark { .. } => Position { marks: marks + 1, text: offset },
        }
    }

    /// Takes `next` in if both are text of one message, and says whether it did.
    pub(super) fn absorb(&mut self, next: &Self) -> bool {
        match (&mut self.body, &next.body) {
            (Body::Text { message, text }, Body::Text { message: same, text: more })
            | (Body::Preview { message, text }, Body::Preview { message: same, text: more })
                if message == same =>
            {
                text.push_str(more);
                true
            }
            _ => false,
        }
    }
}

/// Adds an entry, as part of the last one if both are text of one message.
pub(crate) fn append(entries: &mut Vec<Entry>, entry: Entry) {
    if !entries.last_mut().is_some_and(|last| last.absorb(&entry)) {
        entries.push(entry);
    }
}

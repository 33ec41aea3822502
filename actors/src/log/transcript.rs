//! A run's log as a list of messages.

use std::collections::HashMap;

use holdover_storage::CallId;
use serde::Serialize;
use serde_json::Value;

use super::{Body, Entry, Mark};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    User,
    Agent,
    Tool,
}

#[derive(Debug, Clone, PartialEq, Serialize, schemars::JsonSchema)]
pub struct Message {
    pub role: Role,
    pub text: String,
    #[serde(flatten)]
    pub call: Option<Call>,
}

#[derive(Debug, Clone, PartialEq, Serialize, schemars::JsonSchema)]
pub struct Call {
    pub tool: String,
    pub input: Value,
    pub is_error: bool,
}

/// A run's conversation. Each message stands where it began, and has no id or time, so neither a
/// takeover nor the pace of a tool changes a transcript.
#[derive(Debug, Default, Serialize, schemars::JsonSchema)]
pub struct Transcript {
    pub messages: Vec<Message>,
    /// Where text is absent, as the number of messages that had begun by then.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<usize>,
    #[serde(skip)]
    agent_messages: HashMap<u32, usize>,
    #[serde(skip)]
    calls: HashMap<CallId, usize>,
}

impl Transcript {
    fn begin(&mut self, role: Role, text: String, call: Option<Call>) -> usize {
        self.messages.push(Message { role, text, call });
        self.messages.len() - 1
    }

    fn add(&mut self, entry: Entry) {
        match entry.body {
            Body::Text { message, text } => match self.agent_messages.get(&message) {
                Some(index) => self.messages[*index].text.push_str(&text),
                None => {
                    let index = self.begin(Role::Agent, text, None);
                    self.agent_messages.insert(message, index);
                }
            },
            Body::Mark { mark: Mark::Prompt { text } | Mark::Steer { text }, .. } => {
                self.begin(Role::User, text, None);
            }
            Body::Mark { mark: Mark::ToolCall { call, tool, input }, .. } => {
                let details = Call { tool, input: input.to_value(), is_error: false };
                let index = self.begin(Role::Tool, String::new(), Some(details));
                self.calls.insert(call, index);
            }
            Body::Mark { mark: Mark::ToolResult { call, result, is_error, .. }, .. } => {
                if let Some(message) = self.calls.remove(&call).map(|at| &mut self.messages[at]) {
                    message.text = result.to_string();
                    message.call.iter_mut().for_each(|call| call.is_error = is_error);
                }
            }
            Body::Mark { mark: Mark::Gap { .. }, .. } => {
                self.gaps.push(self.messages.len());
                self.gaps.dedup();
            }
            Body::Mark { .. } | Body::Preview { .. } => {}
        }
    }
}

impl Extend<Entry> for Transcript {
    fn extend<T: IntoIterator<Item = Entry>>(&mut self, entries: T) {
        entries.into_iter().for_each(|entry| self.add(entry));
    }
}

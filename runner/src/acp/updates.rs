//! What one turn's updates mean: messages, the agent's use of its tools, and its plan.

use std::collections::VecDeque;

use agent_client_protocol::v1::schema::{
    ContentChunk, MessageId, Meta, SessionUpdate, ToolCall, ToolCallId, ToolCallUpdate, ToolKind,
};
use holdover_protocol::acp::{Activity, Aside, Permissions};
use holdover_protocol::question::Permission;
use serde_json::{Value, json};

use super::activity::{self, activity, content, is_over, locations, text, title};
use super::known;
use crate::provider::Report;

const MAX_TRACKED_USES: usize = 256;
/// How often one use is shown before it is over. Each time is a commit at the controller, and an
/// agent may stream a tool's input.
const MAX_TIMES_SHOWN: u32 = 4;

pub struct Updates {
    our_tools: Vec<String>,
    our_calls: usize,
    /// `Some` while a message is open, with its id if the agent gives one.
    message: Option<Option<MessageId>>,
    uses: VecDeque<Use>,
}

/// One use of a tool, with all its updates so far.
struct Use {
    call: ToolCall,
    is_ours: bool,
    shown: Option<Activity>,
    times_shown: u32,
}

/// What the policy says to a request for permission.
#[derive(Debug, PartialEq)]
pub enum Ruling {
    Allow,
    Deny,
    Ask(Permission),
}

impl Updates {
    pub fn new(our_tools: Vec<String>) -> Self {
        Self { our_tools, our_calls: 0, message: None, uses: VecDeque::new() }
    }

    /// How many calls of our tools the agent has announced.
    pub fn our_calls(&self) -> usize {
        self.our_calls
    }

    pub fn used_tools(&self) -> bool {
        !self.uses.is_empty()
    }

    pub fn on_update(&mut self, update: SessionUpdate) -> Vec<Report> {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => self.on_text(chunk),
            SessionUpdate::ToolCall(call) => {
                let ended = self.message.take().map(|_| Report::MessageEnded);
                let index = self.track(&call.tool_call_id);
                self.uses[index].call = call;
                ended.into_iter().chain(self.show(index)).collect()
            }
            SessionUpdate::ToolCallUpdate(update) => {
                let index = self.merge(update);
                Vec::from_iter(self.show(index))
            }
            SessionUpdate::Plan(plan) => vec![Report::Aside(activity::plan(plan))],
            // Reasoning is among these. It never leaves the Runner.
            _ => Vec::new(),
        }
    }

    /// A request may name only the id, and leave the rest to the updates before it.
    pub fn rule(&mut self, update: ToolCallUpdate, policy: Permissions) -> Ruling {
        let index = self.merge(update);
        let call = &self.uses[index].call;
        let only_reads = matches!(call.kind, ToolKind::Read | ToolKind::Search);
        match policy {
            // The controller asks, where the tool's settings say so.
            _ if self.is_ours(call) => Ruling::Allow,
            Permissions::Allow => Ruling::Allow,
            Permissions::AllowReads if only_reads => Ruling::Allow,
            Permissions::Deny => Ruling::Deny,
            Permissions::Ask | Permissions::AllowReads => {
                let mut details = json!({ "kind": call.kind, "input": call.raw_input });
                if !call.locations.is_empty() {
                    details["locations"] = locations(call).collect();
                }
                if let Some(detail) = Some(content(call)).filter(|text| !text.is_empty()) {
                    details["detail"] = detail.into();
                }
                Ruling::Ask(Permission { title: title(call), details })
            }
        }
    }

    fn on_text(&mut self, chunk: ContentChunk) -> Vec<Report> {
        let Some(text) = text(&chunk.content) else { return Vec::new() };
        let open = self.message.replace(chunk.message_id.clone());
        let ended = open.filter(|open| *open != chunk.message_id).map(|_| Report::MessageEnded);
        ended.into_iter().chain([Report::Text(text.into())]).collect()
    }

    fn track(&mut self, id: &ToolCallId) -> usize {
        self.uses.iter().position(|it| it.call.tool_call_id == *id).unwrap_or_else(|| {
            if self.uses.len() == MAX_TRACKED_USES {
                self.uses.pop_front();
            }
            let call = ToolCall::new(id.clone(), "");
            self.uses.push_back(Use { call, is_ours: false, shown: None, times_shown: 0 });
            self.uses.len() - 1
        })
    }

    fn merge(&mut self, update: ToolCallUpdate) -> usize {
        let index = self.track(&update.tool_call_id);
        self.uses[index].call.update(update.fields);
        index
    }

    /// A title alone will not do, since a shell command's is the model's own text.
    fn is_ours(&self, call: &ToolCall) -> bool {
        let is_marked = |meta: &Meta| meta.get("is_mcp_tool_call") == Some(&Value::Bool(true));
        let is_mcp = call.kind == ToolKind::Other || call.meta.as_ref().is_some_and(is_marked);
        let tool = known::our_tool(call.name.as_ref().unwrap_or(&call.title));
        is_mcp && self.our_tools.iter().any(|ours| Some(ours.as_str()) == tool)
    }

    /// Calls of our tools are not shown, as the controller logs them itself.
    fn show(&mut self, index: usize) -> Option<Report> {
        let is_new_call = !self.uses[index].is_ours && self.is_ours(&self.uses[index].call);
        self.our_calls += usize::from(is_new_call);
        let Use { call, is_ours, shown, times_shown } = &mut self.uses[index];
        *is_ours |= is_new_call;
        let was_over = shown.as_ref().is_some_and(|shown| is_over(shown.status));
        let activity = activity(call);
        if is_over(activity.status) {
            (call.raw_input, call.raw_output, call.content) = (None, None, Vec::new());
        }
        let is_due = is_over(activity.status) || *times_shown < MAX_TIMES_SHOWN;
        if *is_ours || was_over || !is_due || shown.as_ref() == Some(&activity) {
            return None;
        }
        (*shown, *times_shown) = (Some(activity.clone()), *times_shown + 1);
        Some(Report::Aside(Aside::Activity { activity }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(policy: Permissions, mut call: Value) -> Ruling {
        call["toolCallId"] = "1".into();
        Updates::new(vec!["charge".into()]).rule(serde_json::from_value(call).unwrap(), policy)
    }

    #[test]
    fn only_our_own_tools_get_past_a_policy_that_denies() {
        for (call, ruling) in [
            (json!({ "title": "holdover_charge" }), Ruling::Allow),
            (json!({ "title": "Charge", "name": "mcp__holdover__charge" }), Ruling::Allow),
            (json!({ "title": "holdover_charge", "kind": "execute" }), Ruling::Deny),
            (json!({ "title": "holdover_charge", "name": "Task" }), Ruling::Deny),
            (json!({ "title": "holdover_refund" }), Ruling::Deny),
            (json!({ "title": "Read", "kind": "read" }), Ruling::Deny),
        ] {
            assert_eq!(rule(Permissions::Deny, call.clone()), ruling, "{call}");
        }
    }

    #[test]
    fn allowing_reads_allows_nothing_else() {
        let of_kind = |kind| rule(Permissions::AllowReads, json!({ "kind": kind }));
        assert_eq!(["read", "search"].map(of_kind), [Ruling::Allow, Ruling::Allow]);
        for kind in ["edit", "delete", "execute", "fetch", "other", "a later kind"] {
            assert!(matches!(of_kind(kind), Ruling::Ask(_)), "{kind}");
        }
    }
}

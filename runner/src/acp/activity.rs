//! An agent's tool uses and plans, cut down to what is shown of them.

use agent_client_protocol::v1::schema::{
    ContentBlock, Plan, PlanEntryStatus, ToolCall, ToolCallContent, ToolCallStatus, ToolKind,
};
use holdover_protocol::JsonText;
use holdover_protocol::acp::{Activity, Aside, PlanEntry, WorkStatus};
use serde_json::{Value, json};

use crate::log::cut;

const MAX_LINE_BYTES: usize = 1024;
const MAX_DETAIL_BYTES: usize = 16 * 1024;
const MAX_LISTED: usize = 100;

pub fn is_over(status: WorkStatus) -> bool {
    matches!(status, WorkStatus::Completed | WorkStatus::Failed)
}

pub fn activity(call: &ToolCall) -> Activity {
    let status = match call.status {
        ToolCallStatus::InProgress => WorkStatus::InProgress,
        ToolCallStatus::Completed => WorkStatus::Completed,
        ToolCallStatus::Failed => WorkStatus::Failed,
        _ => WorkStatus::Pending,
    };
    // Reasoning never leaves the Runner.
    let is_private = call.kind == ToolKind::Think;
    let input =
        call.raw_input.as_ref().filter(|_| !is_private).map(|input| match JsonText::of(input) {
            json if json.text().len() <= MAX_DETAIL_BYTES && json.is_storable() => input.clone(),
            json => cut(json.to_string(), MAX_DETAIL_BYTES).into(),
        });
    let output =
        (is_over(status) && !is_private).then(|| match (content(call), &call.raw_output) {
            (content, Some(Value::String(raw))) if content.is_empty() => raw.clone(),
            (content, Some(raw)) if content.is_empty() => raw.to_string(),
            (content, _) => content,
        });
    Activity {
        id: cut(call.tool_call_id.to_string(), MAX_LINE_BYTES),
        title: title(call),
        kind: json!(call.kind).as_str().unwrap_or_default().into(),
        status,
        input: input.unwrap_or_default(),
        output: cut(output.unwrap_or_default(), MAX_DETAIL_BYTES),
        locations: locations(call).take(MAX_LISTED).map(|it| cut(it, MAX_LINE_BYTES)).collect(),
    }
}

pub fn title(call: &ToolCall) -> String {
    let title = Some(&call.title).filter(|title| !title.is_empty()).or(call.name.as_ref());
    cut(title.map_or("A tool of the agent", String::as_str).into(), MAX_LINE_BYTES)
}

pub fn locations(call: &ToolCall) -> impl Iterator<Item = String> {
    call.locations.iter().map(|location| location.path.display().to_string())
}

pub fn content(call: &ToolCall) -> String {
    let parts = call.content.iter().filter_map(|part| match part {
        ToolCallContent::Content(part) => text(&part.content).map(String::from),
        ToolCallContent::Diff(diff) => {
            let old = diff.old_text.iter().flat_map(|old| old.lines()).map(|it| format!("\n-{it}"));
            let lines: String =
                old.chain(diff.new_text.lines().map(|it| format!("\n+{it}"))).collect();
            Some(format!("{}{lines}", diff.path.display()))
        }
        _ => None,
    });
    Vec::from_iter(parts).join("\n")
}

pub fn text(block: &ContentBlock) -> Option<&str> {
    match block {
        ContentBlock::Text(block) => Some(&block.text),
        ContentBlock::ResourceLink(link) => Some(&link.uri),
        _ => None,
    }
}

pub fn plan(plan: Plan) -> Aside {
    let entries = plan.entries.into_iter().take(MAX_LISTED).map(|entry| PlanEntry {
        content: cut(entry.content, MAX_LINE_BYTES),
        status: match entry.status {
            PlanEntryStatus::InProgress => WorkStatus::InProgress,
            PlanEntryStatus::Completed => WorkStatus::Completed,
            _ => WorkStatus::Pending,
        },
    });
    Aside::Plan { entries: entries.collect() }
}

//! The payloads of events, in the shapes that Paperclip's Runner gives them.

use holdover_protocol::Identity;
use holdover_protocol::acp::Aside;
use holdover_protocol::canonical::content_digest;
use holdover_protocol::command::{ProviderDescriptor, ToolResult};
use holdover_protocol::event::{Tokens, TurnEnd, UsageReport};
use holdover_protocol::question::{Permission, Question};
use holdover_protocol::runner::Draft;
use serde_json::{Value, json};

/// The most text in one event. JSON's escapes can make it six times as long, and it still fits.
const PIECE_BYTES: usize = 64 * 1024;

/// `text` in pieces that each fit an event.
pub fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let piece;
        (piece, text) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

pub fn message_started(provider: &str, item_id: &str) -> Draft {
    let mut payload = item(provider, item_id, "final");
    payload["status"] = "running".into();
    payload["text"] = "".into();
    Draft::new("item.started", &payload)
}

pub fn delta(provider: &str, item_id: &str, text: &str) -> Draft {
    let mut payload = item(provider, item_id, "progress");
    payload["text"] = text.into();
    Draft::new("item.delta", &payload)
}

pub fn message_completed(provider: &str, item_id: &str, text: Option<&str>, more: bool) -> Draft {
    let mut payload = item(provider, item_id, "final");
    payload["status"] = "completed".into();
    if let Some(text) = text {
        payload["text"] = text.into();
    }
    if more {
        payload["more"] = true.into();
    }
    Draft::new("item.completed", &payload)
}

fn item(provider: &str, item_id: &str, channel: &str) -> Value {
    json!({ "provider": provider, "itemId": item_id, "kind": "agentMessage", "channel": channel })
}

pub fn aside(provider: &str, item_id: &str, aside: &Aside) -> Draft {
    let mut payload = json!(aside);
    payload["provider"] = provider.into();
    payload["itemId"] = item_id.into();
    Draft::new("item.completed", &payload)
}

/// `id` is that of a tool call or of a set of questions.
pub fn abandoned(id: &str) -> Draft {
    Draft::new("runtime_request.cancelled", &json!({ "requestId": id }))
}

pub fn tool_input(run: &Identity, call_id: &str, name: &str, input: Value) -> Draft {
    let mut tool = semantic_tool(run, call_id, name, "input", &input);
    tool["input"] = input;
    Draft::new("semantic_tool.input", &json!({ "semantic_tool": tool }))
}

pub fn tool_result(run: &Identity, result: &ToolResult) -> Draft {
    let outcome = if result.is_error { "failed" } else { "succeeded" };
    let mut tool =
        semantic_tool(run, &result.call_id, &result.operation_id, "result", &result.result);
    tool["outcome"] = outcome.into();
    tool["code"] = format!("semantic_tool_{outcome}").into();
    tool["retryable"] = false.into();
    tool["authorizationBoundary"] = "active_task".into();
    tool["operationReceiptId"] = format!("operation_{}", result.call_id).into();
    Draft::new("semantic_tool.result", &json!({ "semantic_tool": tool }))
}

fn semantic_tool(run: &Identity, call_id: &str, name: &str, phase: &str, content: &Value) -> Value {
    json!({
        "schema": "paperclip.prp.semantic_tool.v1",
        "schemaVersion": 1,
        "phase": phase,
        "callId": call_id,
        "operationId": name,
        "idempotencyKey": null,
        "correlation": {
            "runId": run.run_id,
            "normalizedSessionId": run.normalized_session_id,
            "turnId": run.turn_id,
            "itemId": run.item_id,
        },
        "content": {
            "digest": content_digest(content),
            "redactionDisposition": "digest_only",
            "references": [],
        },
    })
}

pub fn questions(
    provider: &str,
    request_id: &str,
    questions: &[Question],
    permission: Option<Permission>,
) -> Draft {
    let questions = questions.iter().map(|question| {
        let mut question = json!(question);
        question["required"] = true.into();
        question
    });
    let mut request = json!({
        "schema": "paperclip.runtime_request.v2",
        "requestId": request_id,
        "requestKind": "runtime",
        "type": "input",
        "status": "pending",
        "prompt": "The agent has a question",
        "origin": { "adapter": "holdover-runner", "provider": provider },
        "input": { "schema": "paperclip.question_set.v1", "questions": Vec::from_iter(questions) },
    });
    if let Some(permission) = permission {
        request["permission"] = json!(permission);
    }
    Draft::new("runtime_request.created", &json!({ "request": request }))
}

pub fn usage(provider: &ProviderDescriptor, usage: Option<UsageReport>) -> Draft {
    let Some(usage) = usage else {
        return Draft::new(
            "usage.reported",
            &json!({ "provider": provider.kind, "incomplete": true }),
        );
    };
    let tokens = |tokens: Tokens| {
        let mut tokens = json!(tokens);
        tokens["activeSeconds"] = 0.into();
        tokens["requests"] = 0.into();
        tokens
    };
    let payload = json!({
        "provider": provider.kind,
        "providerSessionId": provider.provider_session_id,
        "providerRequestId": null,
        "model": provider.model,
        "cumulative": tokens(usage.cumulative),
        "runDelta": tokens(usage.run_delta.unwrap_or_default()),
        "runDeltaAvailable": usage.run_delta.is_some(),
    });
    Draft::new("usage.reported", &payload)
}

/// `disposition` is that of an accepted finish or block call, which outranks how the turn ended.
pub fn turn_ended(
    provider: &str,
    turn_id: &str,
    end: &TurnEnd,
    disposition: Option<&str>,
) -> [Draft; 2] {
    let (event_type, status, run_state, reason) = match end {
        TurnEnd::Completed => ("turn.completed", "completed", "succeeded", None),
        TurnEnd::Interrupted => ("turn.interrupted", "interrupted", "cancelled", None),
        TurnEnd::Failed { reason } => ("turn.failed", "failed", "failed", reason.as_deref()),
    };
    let error = reason.map(|reason| json!({ "message": pieces(reason).next() }));
    let ended = json!({ "provider": provider, "providerTurnId": turn_id, "status": status, "error": error });
    let terminal = json!({
        "schema": "paperclip.prp.terminal.v1",
        "provider": provider,
        "turnTerminalState": status,
        "runTerminalState": if disposition.is_some() { "succeeded" } else { run_state },
        "reportedWorkDisposition": disposition.unwrap_or("needs_review"),
    });
    [Draft::new(event_type, &ended), Draft::new("run.terminal", &terminal)]
}

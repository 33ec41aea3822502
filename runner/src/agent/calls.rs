//! A turn's tool calls, from the agent's request to the controller's result.
//!
//! An agent that gives up on a call cannot know whether it took effect, and tends to make it again.
//! So until such a call is settled, further calls of that tool wait, and so does the turn's result.
//! A repeat is then given the outcome that the agent missed, and has no effect of its own.

use std::collections::VecDeque;

use holdover_protocol::canonical::content_digest;
use holdover_protocol::catalog::{WITHDRAWN, is_finish_tool};
use holdover_protocol::command::ToolResult;
use holdover_protocol::runner::Draft;
use holdover_protocol::{Identity, JsonText, Limits};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Failure, events, new_id};
use crate::provider::ToolReply;

const MAX_WAITING: usize = 256;
const MAX_UNCLAIMED: usize = 32;

pub struct Calls {
    run: Identity,
    tools: Vec<String>,
    limits: Limits,
    open: Vec<Open>,
    /// These wait for an abandoned call to be settled. The controller has not been told of them.
    held: Vec<RequestedCall>,
    /// Outcomes that came when the agent had stopped waiting.
    unclaimed: VecDeque<(CallKey, ToolReply)>,
    /// That of the first finish or block call that was accepted.
    pub disposition: Option<&'static str>,
}

pub struct RequestedCall {
    pub name: String,
    pub input: Value,
    pub reply: oneshot::Sender<ToolReply>,
}

/// What a call shares with its repeats.
#[derive(PartialEq)]
struct CallKey {
    name: String,
    digest: String,
}

struct Open {
    id: String,
    key: CallKey,
    /// What the turn reports, if this is a finish or block call and it is accepted.
    disposition: Option<&'static str>,
    reply: oneshot::Sender<ToolReply>,
    abandoned: bool,
}

impl Calls {
    pub fn new(run: Identity, tools: Vec<String>, limits: Limits) -> Self {
        let (open, held, unclaimed) = Default::default();
        Self { run, tools, limits, open, held, unclaimed, disposition: None }
    }

    pub fn make(&mut self, requested: RequestedCall) -> Vec<Draft> {
        let mut events = self.notice_abandoned();
        events.extend(self.pass_on(requested));
        events
    }

    pub fn notice_abandoned(&mut self) -> Vec<Draft> {
        self.held.retain(|requested| !requested.reply.is_closed());
        self.abandon(|call| call.reply.is_closed())
    }

    pub fn abandon_all(&mut self) -> Vec<Draft> {
        self.held.clear();
        self.abandon(|_| true)
    }

    pub fn are_settled(&self) -> bool {
        !self.open.iter().any(|call| call.abandoned)
    }

    /// The controller has given them up itself.
    pub fn clear(&mut self) {
        self.open.clear();
        self.held.clear();
    }

    pub(super) fn deliver(&mut self, result: ToolResult) -> Result<Vec<Draft>, Failure> {
        let is_it = |it: &Open| it.id == result.call_id && it.key.name == result.operation_id;
        let call = self.open.remove(self.open.iter().position(is_it).ok_or(Failure::UnknownCall)?);
        if !result.is_error {
            self.disposition = self.disposition.or(call.disposition);
        }
        let mut events = vec![events::tool_result(&self.run, &result)];
        let withdrawn = result.is_error && result.result["code"] == WITHDRAWN;
        // What was only read may have changed by the time that the agent asks again.
        let answers_repeat = !withdrawn && !result.read_only;
        let sent = call.reply.send(ToolReply { result: result.result, is_error: result.is_error });
        if answers_repeat && let Err(missed) = sent {
            self.unclaimed.truncate(MAX_UNCLAIMED - 1);
            self.unclaimed.push_front((call.key, missed));
        }
        let held = std::mem::take(&mut self.held).into_iter();
        events.extend(held.filter_map(|requested| self.pass_on(requested)));
        Ok(events)
    }

    /// A controller settles a finish or block call as it reads it, so there is none to withdraw.
    fn abandon(&mut self, gave_up: impl Fn(&Open) -> bool) -> Vec<Draft> {
        let calls =
            self.open.iter_mut().filter(|it| !it.abandoned && !is_finish_tool(&it.key.name));
        let abandon = |call: &mut Open| {
            call.abandoned = true;
            events::abandoned(&call.id)
        };
        calls.filter(|call| gave_up(call)).map(abandon).collect()
    }

    fn pass_on(&mut self, requested: RequestedCall) -> Option<Draft> {
        // The agent gave up while the call was held, or was waiting for room in the outbox.
        if requested.reply.is_closed() {
            return None;
        }
        if let Some(refusal) = self.refusal(&requested) {
            let _ = requested.reply.send(refusal);
            return None;
        }
        let precedes = |it: &Open| {
            it.abandoned && (it.key.name == requested.name || is_finish_tool(&requested.name))
        };
        if self.open.iter().any(precedes) {
            self.held.push(requested);
            return None;
        }
        let RequestedCall { name, input, reply } = requested;
        let key = CallKey { name, digest: content_digest(&input) };
        let missed = self.unclaimed.iter().position(|(earlier, _)| *earlier == key);
        if let Some((_, outcome)) = missed.and_then(|index| self.unclaimed.remove(index)) {
            if let Err(outcome) = reply.send(outcome) {
                self.unclaimed.push_front((key, outcome));
            }
            return None;
        }
        let (id, disposition) = (new_id("call"), disposition(&key.name, &input));
        let event = events::tool_input(&self.run, &id, &key.name, input);
        self.open.push(Open { id, key, disposition, reply, abandoned: false });
        Some(event)
    }

    fn refusal(&self, RequestedCall { name, input, .. }: &RequestedCall) -> Option<ToolReply> {
        let (input, limit) = (JsonText::of(input), self.limits.content_bytes);
        let (code, message) = if !self.tools.contains(name) {
            ("unknown_tool", "This run has no tool of that name.".into())
        } else if !input.is_storable() || input.text().len() > limit {
            let limit = limit / 1024;
            (
                "input_too_large",
                format!(
                    "The input is over {limit} KiB, or too deeply nested, or has a reserved key. \
                     The call was not made."
                ),
            )
        } else if self.open.len() + self.held.len() >= MAX_WAITING {
            ("too_many_calls", "Too many tool calls are waiting for their results.".into())
        } else {
            return None;
        };
        Some(ToolReply { result: json!({ "code": code, "message": message }), is_error: true })
    }
}

fn disposition(tool: &str, input: &Value) -> Option<&'static str> {
    let known = ["done", "needs_review", "yielded", "blocked"];
    let reported = known.into_iter().find(|name| input["reportedWorkDisposition"] == *name);
    reported.filter(|_| is_finish_tool(tool))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_was_given_up_before_it_was_read_is_not_passed_on() {
        let run = crate::tests::identity();
        let mut calls = Calls::new(run, vec!["charge".into()], Limits::BUILT_IN);
        let requested = |reply| RequestedCall { name: "charge".into(), input: json!({}), reply };
        let (given_up, _) = oneshot::channel();
        assert!(calls.make(requested(given_up)).is_empty());
        let (awaited, _waiting) = oneshot::channel();
        assert_eq!(calls.make(requested(awaited)).len(), 1);
    }
}

//! A turn's tool calls, from the agent's wish to the controller's result.
//!
//! An agent that gives up on a call cannot know whether it took effect, and tends to make it again.
//! So until such a call is settled, further calls of that tool wait, and so does the turn's result.
//! A repeat is then given the outcome that the agent missed, and has no effect of its own.

use std::collections::VecDeque;

use holdover_protocol::Identity;
use holdover_protocol::Limits;
use holdover_protocol::canonical::content_digest;
use holdover_protocol::catalog::{BLOCK_TOOL, FINISH_TOOL, WITHDRAWN};
use holdover_protocol::command::ToolResult;
use holdover_protocol::runner::Draft;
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
    /// The controller has not been told of these.
    held: Vec<Wish>,
    /// Outcomes that came when the agent had stopped waiting.
    unclaimed: VecDeque<(Likeness, ToolReply)>,
    /// That of the first finish or block call that was accepted.
    pub disposition: Option<&'static str>,
}

pub struct Wish {
    pub name: String,
    pub input: Value,
    pub reply: oneshot::Sender<ToolReply>,
}

/// What a call shares with its repeats.
#[derive(PartialEq)]
struct Likeness {
    name: String,
    digest: String,
}

struct Open {
    id: String,
    likeness: Likeness,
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

    pub fn make(&mut self, wish: Wish) -> Vec<Draft> {
        let mut events = self.notice_abandoned();
        events.extend(self.pass_on(wish));
        events
    }

    pub fn notice_abandoned(&mut self) -> Vec<Draft> {
        self.held.retain(|wish| !wish.reply.is_closed());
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
        let is_it = |it: &Open| it.id == result.call_id && it.likeness.name == result.operation_id;
        let call = self.open.remove(self.open.iter().position(is_it).ok_or(Failure::UnknownCall)?);
        if !result.is_error {
            self.disposition = self.disposition.or(call.disposition);
        }
        let mut events = vec![events::tool_result(&self.run, &result)];
        let withdrawn = result.is_error && result.result["code"] == WITHDRAWN;
        let sent = call.reply.send(ToolReply { result: result.result, is_error: result.is_error });
        if let (Err(missed), false) = (sent, withdrawn) {
            self.unclaimed.truncate(MAX_UNCLAIMED - 1);
            self.unclaimed.push_front((call.likeness, missed));
        }
        let held = std::mem::take(&mut self.held).into_iter();
        events.extend(held.filter_map(|wish| self.pass_on(wish)));
        Ok(events)
    }

    /// A controller settles a finish or block call as it reads it, so there is none to withdraw.
    fn abandon(&mut self, gave_up: impl Fn(&Open) -> bool) -> Vec<Draft> {
        let calls =
            self.open.iter_mut().filter(|it| !it.abandoned && !is_result(&it.likeness.name));
        let abandon = |call: &mut Open| {
            call.abandoned = true;
            events::abandoned(&call.id)
        };
        calls.filter(|call| gave_up(call)).map(abandon).collect()
    }

    fn pass_on(&mut self, wish: Wish) -> Option<Draft> {
        // The agent gave up while the call was held, or was waiting for room in the outbox.
        if wish.reply.is_closed() {
            return None;
        }
        if let Some(refusal) = self.refusal(&wish) {
            let _ = wish.reply.send(refusal);
            return None;
        }
        let precedes =
            |it: &Open| it.abandoned && (it.likeness.name == wish.name || is_result(&wish.name));
        if self.open.iter().any(precedes) {
            self.held.push(wish);
            return None;
        }
        let Wish { name, input, reply } = wish;
        let likeness = Likeness { name, digest: content_digest(&input) };
        let missed = self.unclaimed.iter().position(|(earlier, _)| *earlier == likeness);
        if let Some((_, outcome)) = missed.and_then(|index| self.unclaimed.remove(index)) {
            if let Err(outcome) = reply.send(outcome) {
                self.unclaimed.push_front((likeness, outcome));
            }
            return None;
        }
        let (id, disposition) = (new_id("call"), disposition(&likeness.name, &input));
        let event = events::tool_input(&self.run, &id, &likeness.name, input);
        self.open.push(Open { id, likeness, disposition, reply, abandoned: false });
        Some(event)
    }

    fn refusal(&self, Wish { name, input, .. }: &Wish) -> Option<ToolReply> {
        let limit = self.limits.content_bytes;
        let (code, message) = if !self.tools.contains(name) {
            ("unknown_tool", "This run has no tool of that name.".into())
        } else if !events::is_shallow(input) || input.to_string().len() > limit {
            let limit = limit / 1024;
            (
                "input_too_large",
                format!(
                    "The input is over {limit} KiB, or too deeply nested. The call was not made."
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

fn is_result(tool: &str) -> bool {
    [FINISH_TOOL, BLOCK_TOOL].contains(&tool)
}

fn disposition(tool: &str, input: &Value) -> Option<&'static str> {
    let known = ["done", "needs_review", "yielded", "blocked"];
    let reported = known.into_iter().find(|name| input["reportedWorkDisposition"] == *name);
    reported.filter(|_| is_result(tool))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_was_given_up_before_it_was_read_is_not_passed_on() {
        let id = || "id".to_owned();
        let run = Identity {
            runner_instance_id: id(),
            environment_lease_id: id(),
            run_id: id(),
            normalized_session_id: id(),
            turn_id: id(),
            item_id: id(),
        };
        let mut calls = Calls::new(run, vec!["charge".into()], Limits::BUILT_IN);
        let wish = |reply| Wish { name: "charge".into(), input: json!({}), reply };
        let (given_up, _) = oneshot::channel();
        assert!(calls.make(wish(given_up)).is_empty());
        let (awaited, _waiting) = oneshot::channel();
        assert_eq!(calls.make(wish(awaited)).len(), 1);
    }
}

//! The agent's tool calls, from the Runner's event to the result that it is sent.

use holdover_config::{Effect as ToolEffect, Tool};
use holdover_protocol::catalog::is_finish_tool;
use holdover_protocol::command::ToolResult;
use holdover_protocol::event::ToolCall;
use holdover_storage::CallId;
use jiff::Timestamp;
use serde_json::json;

use super::usage::Limit;
use super::{CallEvent, Effect, Machine};
use crate::decision::Request;
use crate::hold::{Action, HoldCode, Reason};
use crate::json::{UNSTORABLE, storable_text};
use crate::log::Mark;
use crate::run::finish_tools;
use crate::run::state::{Part, PendingCall, Subject};
use crate::tools::{self, ToolOutcome};

/// With this many calls and decisions open, a further call is an error to the agent.
const MAX_OPEN_REQUESTS: usize = 64;

/// What is known of a call that this owner is seeing through.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Progress {
    pub deadline: Option<Timestamp>,
    uncertain_attempt: Option<i32>,
}

fn is_request(part: &Part) -> bool {
    matches!(part, Part::Call(_) | Part::Decision { .. })
}

impl Machine {
    pub(super) fn on_tool_call(&mut self, call: ToolCall) {
        let pending = PendingCall::new(self.entropy.call(), &call, self.now);
        self.log_call(&pending);
        if self.core.stop.is_some() {
            // The interrupt fails it at the Runner.
            return;
        }
        self.owe_reply(&call);
        if !pending.call.input.is_storable() {
            return self
                .answer_call(pending, ToolOutcome::error(format!("The input {UNSTORABLE}.")));
        }
        if is_finish_tool(&call.operation_id) {
            let outcome = self.accept_result(&call);
            return self.answer_call(pending, outcome);
        }
        let needs_approval = match self.check_call(&call) {
            Ok(tool) => tool.approval,
            Err(refusal) => return self.answer_call(pending, refusal),
        };
        if self.budget().max_tool_calls.is_some_and(|limit| self.core.tool_calls >= limit) {
            return self.stop_for_budget(Limit::ToolCalls);
        }
        if let Err(problem) = self.expect_delivery(&call) {
            return self.answer_call(pending, ToolOutcome::error(problem));
        }
        self.core.tool_calls += 1;
        if needs_approval {
            let request = Request::Approval { tool: call.operation_id, input: call.input };
            self.ask(request, Subject::Approval(pending));
        } else {
            self.parts.add(Part::Call(pending));
        }
    }

    pub(super) fn log_call(&mut self, PendingCall { id, call, .. }: &PendingCall) {
        let (tool, input) = (call.operation_id.clone(), storable_text(call.input.clone()));
        self.log(Mark::ToolCall { call: *id, tool, input });
    }

    /// The call's tool, or what the agent is told in place of a result.
    fn check_call(&self, call: &ToolCall) -> Result<&Tool, ToolOutcome> {
        let tool =
            self.spec.agent.tools.get(&call.operation_id).ok_or_else(ToolOutcome::no_such_tool)?;
        if self.parts.iter().filter(|part| is_request(part)).count() >= MAX_OPEN_REQUESTS {
            return Err(ToolOutcome::error("Too many calls are open at once."));
        }
        tools::check_input(tool, &call.input).map_err(ToolOutcome::error)?;
        Ok(tool)
    }

    fn accept_result(&mut self, call: &ToolCall) -> ToolOutcome {
        let checked = finish_tools::accept(&call.operation_id, &call.input, &self.spec.criteria);
        match (checked, self.parts.result()) {
            (Err(problem), _) => return ToolOutcome::error(problem),
            (Ok(result), None) => self.parts.add(Part::Result(result)),
            (Ok(result), Some(accepted)) if result == *accepted => {}
            (Ok(_), Some(_)) => {
                return ToolOutcome::error("A different result was already accepted.");
            }
        }
        ToolOutcome::success(json!({ "accepted": true }))
    }

    pub(super) fn answer_call(&mut self, pending: PendingCall, outcome: ToolOutcome) {
        let ToolOutcome { result, is_error } = outcome.within(self.spec.limits().content_bytes);
        let ToolCall { call_id, operation_id, .. } = pending.call;
        let effect = self.spec.agent.tools.get(&operation_id).map(|tool| tool.effect);
        let read_only = effect == Some(ToolEffect::Read) && !self.spec.is_under_paperclip();
        let answer = ToolResult { call_id, operation_id, result, is_error, read_only };
        self.reply(&answer);
        let (tool, result) = (answer.operation_id, answer.result);
        self.log(Mark::ToolResult { call: pending.id, tool, result, is_error });
    }

    /// A call that may have been sent is still seen through, and the Runner waits for its result.
    pub(super) fn on_abandoned(&mut self, wire_id: &str) {
        let part = self.parts.remove(|part| match part {
            Part::Call(pending) | Part::Decision { subject: Subject::Approval(pending), .. } => {
                pending.call.call_id == wire_id && !pending.abandoned
            }
            Part::Decision { subject: Subject::Questions(asked), .. } => {
                asked.request_id == wire_id
            }
            _ => false,
        });
        match part {
            Some(Part::Call(pending)) => {
                self.effects.push(Effect::Withdraw(pending.id));
                self.parts.add(Part::Call(PendingCall { abandoned: true, ..pending }));
            }
            Some(Part::Decision { id, subject }) => self.withdraw_decision(id, subject),
            _ => {}
        }
    }

    /// Starts on each call that this owner is not yet seeing through.
    pub(super) fn drive_calls(&mut self) {
        let overdue = self.duration_limit().is_some_and(|limit| limit <= self.now);
        if overdue && self.parts.calls().next().is_some() {
            return self.stop_for_budget(Limit::Duration);
        }
        for pending in self.parts.calls() {
            self.volatile.calls.entry(pending.id).or_insert_with(|| {
                // No owner can have attempted a call that is not stored yet.
                let mut unwritten = self.parts.unwritten();
                let new = unwritten
                    .any(|(_, part)| matches!(&**part, Part::Call(c) if c.id == pending.id));
                self.effects.push(Effect::Call { pending: pending.clone(), new });
                Progress::default()
            });
        }
        if self.core.hold.is_none() {
            self.hold_for_uncertain_call();
        }
    }

    fn hold_for_uncertain_call(&mut self) {
        let uncertain = self.parts.calls().find_map(|pending| {
            let attempt = self.volatile.calls.get(&pending.id)?.uncertain_attempt?;
            Some((pending.id, pending.call.operation_id.clone(), attempt))
        });
        let Some((call, tool, attempt)) = uncertain else { return };
        let message = format!("Call {call} to {tool} may or may not have taken effect.");
        let reason = Reason::new(HoldCode::ToolOutcomeUnknown, message);
        self.hold(reason, &[Action::Happened, Action::NotHappened]);
        if let Some(hold) = &mut self.core.hold {
            hold.call = Some(call);
            hold.attempt = Some(attempt);
        }
    }

    pub(super) fn on_call_event(&mut self, call: CallId, event: CallEvent) {
        let Some(progress) = self.volatile.calls.get_mut(&call) else { return };
        *progress = Progress::default();
        match event {
            CallEvent::UnderWay { deadline } => progress.deadline = Some(deadline),
            CallEvent::Uncertain { attempt } => progress.uncertain_attempt = Some(attempt),
            CallEvent::Settled(_) => {}
            // Its Runner would wait here for ever, with nothing else to make this owner commit.
            CallEvent::Fenced => self.volatile.release_wanted = true,
        }
        let attempt = progress.uncertain_attempt;
        // A hold is for one attempt, and ends when that is no longer the uncertain one.
        self.core.hold.take_if(|hold| hold.call == Some(call) && hold.attempt != attempt);
        if let CallEvent::Settled(outcome) = event {
            self.volatile.calls.remove(&call);
            let pending = self.parts.remove(|part| matches!(part, Part::Call(c) if c.id == call));
            if let Some(Part::Call(pending)) = pending {
                self.answer_call(pending, outcome);
            }
        }
    }

    /// Nothing that the agent has asked for and not got will begin any more.
    pub(super) fn withdraw_requests(&mut self) {
        self.parts.remove(is_request);
        self.core.awaited.clear();
        if !std::mem::take(&mut self.volatile.calls).is_empty() {
            self.effects.push(Effect::CancelCalls);
        }
    }
}

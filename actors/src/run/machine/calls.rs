//! What the agent asks for: tool calls, approvals and answers.

use holdover_protocol::command::{CommandResult, CommandType, Resolution, ToolResult};
use holdover_protocol::event::{Questions, ToolCall};
use holdover_protocol::question::Permission;
use holdover_storage::{CallId, DecisionId, Status};
use jiff::Timestamp;
use serde_json::json;

use super::{CallEvent, Effect, Machine};
use crate::decision::{Answer, Request};
use crate::hold::{Action, HoldCode, Reason};
use crate::json::{UNSTORABLE, is_storable, storable};
use crate::log::Mark;
use crate::run::result::{self, Failure, FailureCode};
use crate::run::state::{Part, PendingCall, Phase, Subject};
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
        let pending =
            PendingCall { id: self.entropy.call(), call, since: self.now, abandoned: false };
        let ToolCall { operation_id: name, input, .. } = &pending.call;
        let logged = storable(input.clone());
        self.log(Mark::ToolCall { call: pending.id, tool: name.clone(), input: logged });
        if self.core.stop.is_some() {
            // The interrupt fails it at the Runner.
            return;
        }
        self.owe_reply(&pending.call);
        if !is_storable(input) {
            return self
                .answer_call(pending, ToolOutcome::error(format!("The input {UNSTORABLE}.")));
        }
        if result::is_finish_tool(name) {
            let outcome = self.accept_result(&pending.call);
            return self.answer_call(pending, outcome);
        }
        let open = self.parts.iter().filter(|part| is_request(part)).count();
        let tool = match self.spec.agent.tools.get(name) {
            None => Err("There is no such tool.".into()),
            Some(_) if open >= MAX_OPEN_REQUESTS => Err("Too many calls are open at once.".into()),
            Some(tool) => tools::check_input(tool, input).map(|()| tool),
        };
        let needs_approval = match tool {
            Ok(tool) => tool.approval,
            Err(problem) => return self.answer_call(pending, ToolOutcome::error(problem)),
        };
        if self.budget().max_tool_calls.is_some_and(|limit| self.core.tool_calls >= limit) {
            return self.stop_for_budget("max_tool_calls");
        }
        if let Err(problem) = self.expect_delivery(&pending.call) {
            return self.answer_call(pending, ToolOutcome::error(problem));
        }
        self.core.tool_calls += 1;
        if needs_approval {
            let request = Request::Approval { tool: name.clone(), input: input.clone() };
            self.ask(request, Subject::Approval(pending));
        } else {
            self.parts.add(Part::Call(pending));
        }
    }

    fn accept_result(&mut self, call: &ToolCall) -> ToolOutcome {
        let checked = result::accept(&call.operation_id, &call.input, &self.spec.criteria);
        match (checked, self.parts.result()) {
            (Err(problem), _) => return ToolOutcome::error(problem),
            (Ok(result), None) => self.parts.add(Part::Result(result)),
            (Ok(result), Some(accepted)) if result == *accepted => {}
            (Ok(_), Some(_)) => {
                return ToolOutcome::error("A different result was already accepted.");
            }
        }
        ToolOutcome { result: json!({ "accepted": true }), is_error: false }
    }

    fn answer_call(&mut self, pending: PendingCall, outcome: ToolOutcome) {
        let ToolOutcome { result, is_error } = outcome.within(self.spec.limits().content_bytes);
        let ToolCall { call_id, operation_id, .. } = pending.call;
        let answer = ToolResult { call_id, operation_id, result, is_error };
        self.reply(&answer);
        let (tool, result) = (answer.operation_id, answer.result);
        self.log(Mark::ToolResult { call: pending.id, tool, result, is_error });
    }

    pub(super) fn on_questions(&mut self, mut asked: Questions) {
        if self.core.stop.is_some() {
            return;
        }
        let request = match &mut asked.permission {
            Some(Permission { title, details }) => {
                Request::Approval { tool: title.clone(), input: storable(details.take()) }
            }
            None => {
                Request::Question { questions: asked.questions.iter().map(Into::into).collect() }
            }
        };
        self.ask(request, Subject::Questions(asked));
    }

    /// A call that may have been sent is still seen through, and the Runner waits for its result.
    pub(super) fn on_abandoned(&mut self, wire_id: &str) {
        let part = self.parts.remove(|part| match part {
            Part::Call(pending) | Part::Decision { subject: Subject::Approval(pending), .. } => {
                pending.call.call_id == wire_id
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
            Some(Part::Decision { id, subject }) => {
                // One statement cannot both add a row and change it.
                self.staged.decisions.retain(|(unwritten, _)| *unwritten != id);
                self.staged.withdrawn.push(id);
                self.log(Mark::Withdrawn { id });
                if let Subject::Approval(pending) = subject {
                    self.answer_call(pending, ToolOutcome::withdrawn());
                }
            }
            _ => {}
        }
    }

    fn ask(&mut self, request: Request, subject: Subject) {
        let id = self.entropy.decision(self.now);
        self.parts.add(Part::Decision { id, subject });
        self.staged.decisions.push((id, request.clone()));
        self.log(Mark::Decision { id, request });
    }

    pub(super) fn on_answer(&mut self, decision: DecisionId, answer: Answer) {
        let open =
            self.parts.remove(|part| matches!(part, Part::Decision { id, .. } if *id == decision));
        let Some(Part::Decision { subject, .. }) = open else { return };
        self.log(Mark::Answer { id: decision, answer: answer.clone() });
        match subject {
            Subject::Questions(Questions { request_id, questions, permission }) => {
                let response = match permission {
                    Some(_) => Permission::response(answer.approve == Some(true)),
                    None => answer.to_wire(&questions),
                };
                self.command(CommandType::RequestResolve, &Resolution { request_id, response });
            }
            Subject::Approval(pending) if answer.approve == Some(true) => {
                self.parts.add(Part::Call(PendingCall { since: self.now, ..pending }));
            }
            Subject::Approval(pending) => {
                let reason = answer.reason.map(|reason| format!(" {reason}")).unwrap_or_default();
                self.answer_call(
                    pending,
                    ToolOutcome::error(format!("The call was denied.{reason}")),
                );
            }
        }
    }

    /// Starts on each call that this owner is not yet seeing through.
    pub(super) fn drive_calls(&mut self) {
        let overdue = self.duration_limit().is_some_and(|limit| limit <= self.now);
        if overdue && self.parts.calls().next().is_some() {
            return self.stop_for_budget("max_duration");
        }
        for pending in self.parts.calls() {
            self.pending.calls.entry(pending.id).or_insert_with(|| {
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
            let attempt = self.pending.calls.get(&pending.id)?.uncertain_attempt?;
            Some((pending.id, pending.call.operation_id.clone(), attempt))
        });
        let Some((call, tool, attempt)) = uncertain else { return };
        let message = format!("Call {call} to {tool} may or may not have taken effect.");
        let reason = Reason::new(HoldCode::ToolOutcomeUnknown, message);
        self.hold(reason, &[Action::Happened, Action::NotHappened]);
        if let Some(hold) = &mut self.core.hold {
            (hold.call, hold.attempt) = (Some(call), Some(attempt));
        }
    }

    pub(super) fn on_call_event(&mut self, call: CallId, event: CallEvent) {
        let Some(progress) = self.pending.calls.get_mut(&call) else { return };
        *progress = Progress::default();
        match event {
            CallEvent::UnderWay { deadline } => progress.deadline = Some(deadline),
            CallEvent::Uncertain { attempt } => progress.uncertain_attempt = Some(attempt),
            CallEvent::Settled(_) => {}
        }
        let attempt = progress.uncertain_attempt;
        self.core.hold.take_if(|hold| hold.call == Some(call) && hold.attempt != attempt);
        if let CallEvent::Settled(outcome) = event {
            self.pending.calls.remove(&call);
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
        if !std::mem::take(&mut self.pending.calls).is_empty() {
            self.effects.push(Effect::CancelCalls);
        }
    }

    /// The result of any command that acts on a running turn.
    pub(super) fn on_turn_result(&mut self, result: &CommandResult) {
        match (result.command_type, result.failure()) {
            (CommandType::TurnSteer, Some(reason)) => {
                self.log(Mark::Notice { message: format!("A steer was not delivered: {reason}") });
            }
            _ if self.core.phase != Phase::Turn => {}
            // No terminal event follows.
            (CommandType::TurnStop, failure) => {
                self.finish(Status::Stopped, None);
                self.retire(failure.is_some());
            }
            // The turn may be over at the Runner, and then its own ending is the better report.
            (CommandType::ToolResult | CommandType::RequestResolve, Some(reason)) => {
                self.core.undelivered = Some(reason.into());
            }
            _ => {}
        }
    }

    pub(super) fn on_undelivered(&mut self) {
        let reason = self.core.undelivered.take().unwrap_or_default();
        let message = format!("The Runner could not deliver a reply to the agent: {reason}");
        self.fail(Failure::new(FailureCode::CommandFailed, message));
    }
}

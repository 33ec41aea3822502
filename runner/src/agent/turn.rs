//! One turn: its open message, and the calls and questions that wait for the controller.

use std::collections::{HashMap, VecDeque};

use holdover_protocol::Identity;
use holdover_protocol::catalog::{BLOCK_TOOL, FINISH_TOOL};
use holdover_protocol::command::{Resolution, ToolResult};
use holdover_protocol::event::TurnEnd;
use holdover_protocol::question::{Answer, Question, Response};
use holdover_protocol::runner::Draft;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Failure, Setup, events, new_id};
use crate::provider::{Report, ToolReply};

/// The most tool calls, and the most sets of questions, that may wait at once.
const MAX_WAITING: usize = 256;

/// Well within what a controller's JSON parser takes, with the envelope around it.
const MAX_INPUT_DEPTH: usize = 100;

pub struct Turn {
    pub id: String,
    run: Identity,
    provider: String,
    whole_messages: bool,
    tools: Vec<String>,
    message: Option<Message>,
    /// Text events that wait for room in the outbox. They come of one report at most.
    backlog: VecDeque<Draft>,
    calls: HashMap<String, Call>,
    requests: HashMap<String, Request>,
    disposition: Option<&'static str>,
    interrupted: bool,
    end: Option<TurnEnd>,
}

struct Message {
    id: String,
    /// Kept only for a controller that wants whole messages.
    text: Option<String>,
}

struct Call {
    name: String,
    /// What the turn reports, if this is a finish or block call and it is accepted.
    disposition: Option<&'static str>,
    reply: oneshot::Sender<ToolReply>,
}

struct Request {
    questions: Vec<Question>,
    reply: oneshot::Sender<Response>,
}

impl Turn {
    pub(super) fn new(id: String, setup: &Setup, run: Identity) -> Self {
        let tools = setup.tools.iter().flat_map(|catalog| &catalog.operations);
        Self {
            id,
            run,
            provider: setup.provider.kind.clone(),
            whole_messages: setup.provider.whole_messages,
            tools: tools.map(|tool| tool.operation_id.clone()).collect(),
            message: None,
            backlog: VecDeque::new(),
            calls: HashMap::new(),
            requests: HashMap::new(),
            disposition: None,
            interrupted: false,
            end: None,
        }
    }

    /// Returns a control event. Text waits for [`Self::next_text`].
    pub fn on_report(&mut self, report: Report) -> Option<Draft> {
        match report {
            Report::Text(text) => self.say(&text),
            Report::MessageEnded => self.end_message(),
            Report::TurnEnded(end) => self.end(end),
            // A turn that has been told to stop starts nothing new.
            Report::ToolCall { name, input, reply } if !self.interrupted => {
                return self.call(name, input, reply);
            }
            Report::Questions { questions, reply } if !self.interrupted => {
                return self.ask(Request { questions, reply });
            }
            Report::ToolCall { .. } | Report::Questions { .. } | Report::Usage(_) => {}
        }
        None
    }

    pub fn next_text(&mut self) -> Option<Draft> {
        self.backlog.pop_front()
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// The events that close the turn, once it has ended and all its text is out.
    pub fn last_events(&self) -> Option<[Draft; 2]> {
        let end = self.end.as_ref().filter(|_| !self.has_backlog())?;
        Some(events::turn_ended(&self.provider, &self.id, end, self.disposition))
    }

    pub fn end(&mut self, end: TurnEnd) {
        self.end_message();
        self.end.get_or_insert(end);
    }

    pub fn interrupt(&mut self) {
        self.interrupted = true;
        self.calls.clear();
        self.requests.clear();
    }

    pub(super) fn deliver(&mut self, result: ToolResult) -> Result<Draft, Failure> {
        let known =
            self.calls.get(&result.call_id).is_some_and(|it| it.name == result.operation_id);
        let call = known.then(|| self.calls.remove(&result.call_id)).flatten();
        let call = call.ok_or(Failure::UnknownCall)?;
        if !result.is_error {
            self.disposition = self.disposition.or(call.disposition);
        }
        let event = events::tool_result(&self.run, &result);
        // An agent that has stopped waiting changes nothing about what was done.
        let _ = call.reply.send(ToolReply { result: result.result, is_error: result.is_error });
        Ok(event)
    }

    pub(super) fn resolve(&mut self, resolution: Resolution) -> Result<Draft, Failure> {
        let Resolution { request_id, response } = resolution;
        let request = self.requests.remove(&request_id).ok_or(Failure::UnknownRequest)?;
        let answered = |it: &Question| response.answers.get(&it.id).is_some_and(|a| answers(a, it));
        if !request.questions.iter().all(answered) {
            self.requests.insert(request_id, request);
            return Err(Failure::BadAnswer);
        }
        let _ = request.reply.send(response);
        let payload =
            json!({ "provider": self.provider, "requestId": request_id, "status": "delivered" });
        Ok(Draft::new("runtime_request.resolved", &payload))
    }

    fn say(&mut self, text: &str) {
        let message = self.message.get_or_insert_with(|| {
            let id = new_id("msg");
            self.backlog.push_back(events::message_started(&self.provider, &id));
            Message { id, text: self.whole_messages.then(String::new) }
        });
        if let Some(whole) = &mut message.text {
            whole.push_str(text);
        }
        let delta = |piece| events::delta(&self.provider, &message.id, piece);
        self.backlog.extend(events::pieces(text).map(delta));
    }

    fn end_message(&mut self) {
        let Some(Message { id, text }) = self.message.take() else { return };
        let completed = |text, more| events::message_completed(&self.provider, &id, text, more);
        let mut pieces: Vec<_> = text.iter().flat_map(|text| events::pieces(text)).collect();
        let last = pieces.pop().or(text.as_deref());
        self.backlog.extend(pieces.into_iter().map(|piece| completed(Some(piece), true)));
        self.backlog.push_back(completed(last, false));
    }

    fn call(
        &mut self,
        name: String,
        input: Value,
        reply: oneshot::Sender<ToolReply>,
    ) -> Option<Draft> {
        let id = new_id("call");
        let disposition = disposition(&name, &input);
        let shallow = is_within_depth(&input, MAX_INPUT_DEPTH);
        let event = events::tool_input(&self.run, &id, &name, input);
        let (code, message) = if !self.tools.contains(&name) {
            ("unknown_tool", "This run has no tool of that name.")
        } else if !shallow || !event.fits() {
            ("input_too_large", "The input is too long or too deeply nested.")
        } else if self.calls.len() >= MAX_WAITING {
            ("too_many_calls", "Too many tool calls are waiting for their results.")
        } else {
            self.calls.insert(id, Call { name, disposition, reply });
            return Some(event);
        };
        let result = json!({ "code": code, "message": message });
        let _ = reply.send(ToolReply { result, is_error: true });
        None
    }

    fn ask(&mut self, request: Request) -> Option<Draft> {
        let id = new_id("runtime-request");
        let event = events::questions(&self.provider, &id, &request.questions);
        (event.fits() && self.requests.len() < MAX_WAITING).then(|| {
            self.requests.insert(id, request);
            event
        })
    }
}

fn disposition(tool: &str, input: &Value) -> Option<&'static str> {
    let known = ["done", "needs_review", "yielded", "blocked"];
    let reported = known.into_iter().find(|name| input["reportedWorkDisposition"] == *name);
    reported.filter(|_| [FINISH_TOOL, BLOCK_TOOL].contains(&tool))
}

fn answers(answer: &Answer, question: &Question) -> bool {
    let offered = |id: &String| question.options.iter().any(|option| option.id == *id);
    *answer != Answer::default() && answer.selected_option_ids.iter().all(offered)
}

fn is_within_depth(value: &Value, depth: usize) -> bool {
    let within = |inner| depth > 0 && is_within_depth(inner, depth - 1);
    match value {
        Value::Array(items) => items.iter().all(within),
        Value::Object(members) => members.values().all(within),
        _ => true,
    }
}

//! One turn: its open message, and the calls and questions that wait for the controller.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use holdover_protocol::acp::Aside;
use holdover_protocol::command::{Resolution, ToolResult};
use holdover_protocol::event::TurnEnd;
use holdover_protocol::question::{Answer, Permission, Question, Response};
use holdover_protocol::runner::Draft;
use holdover_protocol::{Identity, JsonText, Limits};
use serde_json::json;
use tokio::sync::oneshot;

use super::calls::{Calls, RequestedCall};
use super::{Failure, Setup, events, new_id};
use crate::provider::Report;

/// The most sets of questions that may wait at once.
const MAX_WAITING: usize = 64;
/// How many of those that the agent has given up on are remembered.
const MAX_ABANDONED: usize = 256;

pub struct Turn {
    pub id: String,
    provider: String,
    whole_messages: bool,
    limits: Limits,
    message: Option<Message>,
    /// Events that wait for room in the outbox. They come of one report at most.
    backlog: VecDeque<Draft>,
    calls: Calls,
    requests: HashMap<String, Request>,
    /// The ids of the latest requests that the agent gave up on. An answer may be on its way.
    abandoned: VecDeque<String>,
    interrupted: bool,
    end: Option<TurnEnd>,
}

struct Message {
    id: String,
    /// Kept only for a controller that wants whole messages.
    text: Option<String>,
}

struct Request {
    questions: Vec<Question>,
    reply: oneshot::Sender<Response>,
}

impl Turn {
    pub(super) fn new(id: String, setup: &Setup, run: Identity, limits: Limits) -> Self {
        Self {
            id,
            provider: setup.provider.kind.clone(),
            whole_messages: setup.provider.whole_messages,
            limits,
            message: None,
            backlog: VecDeque::new(),
            calls: Calls::new(run, setup.tool_names(), limits),
            requests: HashMap::new(),
            abandoned: VecDeque::new(),
            interrupted: false,
            end: None,
        }
    }

    /// Returns control events. The others wait for [`Self::next_from_backlog`].
    pub fn on_report(&mut self, report: Report) -> Vec<Draft> {
        match report {
            _ if self.end.is_some() => {}
            Report::Text(text) => self.say(&text),
            Report::MessageEnded => self.end_message(),
            Report::Aside(aside) => self.show(&aside),
            Report::TurnEnded(end) => return self.end(end),
            // A turn that has been told to stop starts nothing new.
            _ if self.interrupted => {}
            Report::ToolCall { name, input, reply } => {
                return self.calls.make(RequestedCall { name, input, reply });
            }
            Report::Questions { questions, reply } => {
                return self.ask(Request { questions, reply }, None);
            }
            Report::Permission { permission, reply } => {
                let questions = vec![permission.question()];
                return self.ask(Request { questions, reply }, Some(permission));
            }
            Report::Abandoned => {
                let calls = self.calls.notice_abandoned();
                return [calls, self.abandon(|request| request.reply.is_closed())].concat();
            }
            Report::Usage(_) => {}
        }
        Vec::new()
    }

    pub fn next_from_backlog(&mut self) -> Option<Draft> {
        self.backlog.pop_front()
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// The events that close the turn, once it has ended, its text is out and its calls are settled.
    pub fn last_events(&self) -> Option<[Draft; 2]> {
        let end = self.end.as_ref().filter(|_| !self.has_backlog() && self.calls.are_settled())?;
        Some(events::turn_ended(&self.provider, &self.id, end, self.calls.disposition))
    }

    pub fn end(&mut self, end: TurnEnd) -> Vec<Draft> {
        self.end_message();
        self.end.get_or_insert(end);
        [self.calls.abandon_all(), self.abandon(|_| true)].concat()
    }

    pub fn interrupt(&mut self) {
        self.interrupted = true;
        self.calls.clear();
        self.requests.clear();
        self.abandoned.clear();
    }

    pub(super) fn deliver(&mut self, result: ToolResult) -> Result<Vec<Draft>, Failure> {
        self.calls.deliver(result)
    }

    pub(super) fn resolve(&mut self, resolution: Resolution) -> Result<Draft, Failure> {
        let Resolution { request_id, response } = resolution;
        let answered = |it: &Question| response.answers.get(&it.id).is_some_and(|a| answers(a, it));
        match self.requests.entry(request_id.clone()) {
            Entry::Occupied(request) if request.get().questions.iter().all(answered) => {
                let _ = request.remove().reply.send(response);
            }
            Entry::Occupied(_) => return Err(Failure::BadAnswer),
            Entry::Vacant(_) => {
                let index = self.abandoned.iter().position(|id| *id == request_id);
                self.abandoned.remove(index.ok_or(Failure::UnknownRequest)?);
            }
        }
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

    fn show(&mut self, aside: &Aside) {
        let event = events::aside(&self.provider, &new_id("aside"), aside);
        self.backlog.extend(Some(event).filter(|event| event.fits(self.limits)));
    }

    /// Nobody is asked to allow what they could see only a part of.
    fn ask(&mut self, request: Request, permission: Option<Permission>) -> Vec<Draft> {
        let id = new_id("runtime-request");
        let storable = permission.iter().all(|it| JsonText::of(&it.details).is_storable());
        let event = events::questions(&self.provider, &id, &request.questions, permission);
        if storable && event.fits(self.limits) && self.requests.len() < MAX_WAITING {
            self.requests.insert(id, request);
            return vec![event];
        }
        let message =
            "A request of the agent was refused: it was too large, or too many were open.";
        self.show(&Aside::Notice { message: message.into() });
        Vec::new()
    }

    fn abandon(&mut self, gave_up: impl Fn(&Request) -> bool) -> Vec<Draft> {
        let mut events = Vec::new();
        for (id, _) in self.requests.extract_if(|_, request| gave_up(request)) {
            events.push(events::abandoned(&id));
            self.abandoned.truncate(MAX_ABANDONED - 1);
            self.abandoned.push_front(id);
        }
        events
    }
}

fn answers(answer: &Answer, question: &Question) -> bool {
    let offered = |id: &String| question.options.iter().any(|option| option.id == *id);
    *answer != Answer::default() && answer.selected_option_ids.iter().all(offered)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_abandoned_requests_are_remembered() {
        let setup = Setup { provider: Default::default(), tools: None, contract: None };
        let mut turn = Turn::new("turn".into(), &setup, crate::tests::identity(), Limits::BUILT_IN);
        let mut ids = Vec::new();
        for _ in 0..=MAX_ABANDONED {
            let (reply, _) = oneshot::channel();
            turn.on_report(Report::Questions { questions: Vec::new(), reply });
            ids.extend(turn.requests.keys().cloned());
            assert_eq!(turn.on_report(Report::Abandoned).len(), 1);
        }
        let mut answer = |id: &str| {
            turn.resolve(Resolution { request_id: id.into(), response: Permission::response(true) })
        };
        assert!(matches!(answer(&ids[0]), Err(Failure::UnknownRequest)));
        assert!(answer(&ids[1]).is_ok());
    }
}

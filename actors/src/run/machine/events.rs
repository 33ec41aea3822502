//! The Runner's events: their order, who handles each, and the agent's text.

use holdover_protocol::acp::{Activity, Aside};
use holdover_protocol::controller::Arrival;
use holdover_protocol::event::{AgentText, Body, Event};
use holdover_protocol::message::ToRunner;
use holdover_protocol::{JsonText, ProtocolError};

use super::{Effect, Machine};
use crate::json::{storable, storable_text};
use crate::log::{self, Mark};
use crate::run::state::Phase;

const MAX_OPEN_MESSAGES: usize = 16;
/// A Runner that asks for more and confirms nothing is refused at this many parts.
const MAX_PARTS: usize = 256;

impl Machine {
    /// An event that is refused changes nothing.
    pub(super) fn on_event(&mut self, event: &Event) -> Result<(), ProtocolError> {
        let batching = self.batches_events();
        // The previous run has committed all its events, or the Runner would not be moving.
        let cursor =
            if self.is_serving_previous_run() { u64::MAX } else { self.cursors.source_seq };
        let Some(link) = &mut self.link else { return Ok(()) };
        let arrival = link.inbound.receive(event, cursor)?;
        link.ack_soon |= !batching || !self.spec.agent.keep_deltas || arrival == Arrival::Replay;
        if batching && link.inbound.poll_ping() {
            // It says nothing of the run, so it need not wait for the commit that waits for it.
            self.gate.ready.push(Effect::Send(link.id, ToRunner::Ping));
        }
        if arrival == Arrival::Replay {
            return Ok(());
        }
        let body = event.body()?;
        if self.parts.count() >= MAX_PARTS {
            return Err(ProtocolError::Unexpected("results for earlier commands"));
        }
        self.cursors.source_seq = event.source_seq;
        self.staged.weight += event.weight();
        if let Some(runner) = &mut self.core.runner {
            runner.refusals = 0;
        }
        self.apply_event(event, body);
        Ok(())
    }

    pub(super) fn apply_event(&mut self, event: &Event, body: Body) {
        self.judge_proposal(&body);
        match body {
            Body::Usage(report) if self.spec.is_bridged() => self.on_turn_usage(report),
            Body::Usage(report) => self.on_usage(report),
            Body::Goal(report) => self.on_goal(report.goal),
            Body::Other => {
                self.log_event(event);
                self.note_timeout(event);
            }
            body if self.core.phase == Phase::Turn => self.on_turn_event(body),
            Body::TurnStarted => self.on_stray_turn(),
            _ => {}
        }
    }

    fn on_turn_event(&mut self, body: Body) {
        if body != Body::Progress {
            self.core.undelivered = None;
        }
        match body {
            Body::Delta(delta) => self.on_delta(delta),
            Body::Message(message) => self.on_message(message),
            Body::ToolCall(call) => self.on_tool_call(call),
            Body::Questions(questions) => self.on_questions(questions),
            Body::Abandoned(id) => self.on_abandoned(&id),
            Body::Aside(aside) => self.log(match aside {
                Aside::Activity { activity } => Mark::Activity(Box::new(Activity {
                    input: storable(activity.input),
                    ..activity
                })),
                Aside::Plan { entries } => Mark::Plan { entries },
                Aside::Notice { message } => Mark::Notice { message },
            }),
            Body::TurnStarted => {
                self.core.turn_started = true;
                self.core.turn_end = None;
                self.log(Mark::TurnStarted);
            }
            Body::TurnEnded(end) => {
                self.core.turn_end = Some(end);
                if self.core.ends_with_turn || self.breaks_off_goal() {
                    self.end_turn();
                }
            }
            Body::Proposal(report) => self.on_proposal(report),
            Body::Terminal => self.end_turn(),
            Body::Progress | Body::Usage(_) | Body::Goal(_) | Body::Other => {}
        }
    }

    fn log_event(&mut self, event: &Event) {
        let text = event.payload.get();
        let payload = serde_json::from_str(text).unwrap_or_else(|_| JsonText::of(&text));
        self.log(Mark::Runner {
            event_type: event.event_type.clone(),
            source_seq: event.source_seq,
            payload: storable_text(payload),
        });
    }

    fn on_delta(&mut self, AgentText { item_id, part, text, .. }: AgentText) {
        if text.is_empty() {
            return;
        }
        let (message, _) = self.message_number(item_id, part);
        self.append(match self.spec.agent.keep_deltas {
            true => log::Body::Text { message, text },
            false => log::Body::Preview { message, text },
        });
    }

    fn on_message(&mut self, AgentText { item_id, part, text, more }: AgentText) {
        let (message, streamed) = self.message_number(item_id, part);
        if !more {
            self.messages.open.retain(|(_, number)| *number != message);
        }
        // Kept deltas are the whole message, while this text may have been cut.
        if !(text.is_empty() || streamed && self.spec.agent.keep_deltas) {
            self.append(log::Body::Text { message, text });
        }
    }

    /// Also says whether the message was already open.
    fn message_number(&mut self, item_id: String, part: Option<String>) -> (u32, bool) {
        let messages = &mut self.messages;
        let item_id = match part {
            Some(part) => format!("{item_id}\n{part}"),
            None => item_id,
        };
        // An id without a part also names the last part of its item.
        let is_it =
            |id: &str| id == item_id || id.split_once('\n').is_some_and(|it| it.0 == item_id);
        if let Some((_, number)) = messages.open.iter().rfind(|(id, _)| is_it(id)) {
            return (*number, true);
        }
        if messages.open.len() == MAX_OPEN_MESSAGES {
            messages.open.remove(0);
        }
        messages.last = messages.last.wrapping_add(1);
        messages.open.push((item_id, messages.last));
        (messages.last, false)
    }
}

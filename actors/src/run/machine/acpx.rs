//! Keeps a late result from Claude under Paperclip's Runner, which exits if it is given the result
//! of a call that has timed out.
//!
//! A command cannot be taken back, so a reply becomes one only once it is known to be in time.

use std::time::Duration;

use holdover_protocol::JsonText;
use holdover_protocol::command::{CommandType, ToolResult};
use holdover_protocol::event::{Event, ToolCall};
use jiff::Timestamp;
use serde_json::Value;

use super::Machine;
use crate::log::Mark;
use crate::run::later;
use crate::run::state::Part;

/// What the bridge tells the agent, which is all that we learn of a timeout.
const TIMED_OUT: &str = "Paperclip tool call timed out";
/// For the way to the agent and back.
const MARGIN: Duration = Duration::from_secs(2);
/// In this time a Runner that has returned reports the timeouts of its absence.
const CATCHING_UP: Duration = Duration::from_secs(3);

impl Machine {
    pub(super) fn owe_reply(&mut self, call: &ToolCall) {
        if self.spec.is_under_acpx() {
            self.core.awaited.push((call.call_id.clone(), self.now));
        }
    }

    pub(super) fn reply(&mut self, answer: &ToolResult<JsonText>) {
        if self.spec.is_under_acpx() {
            self.parts.add(Part::Reply(answer.clone()));
        } else {
            self.command(CommandType::ToolResult, answer);
        }
    }

    /// The event names no call, but calls time out in the order in which they were made.
    pub(super) fn note_timeout(&mut self, event: &Event) {
        if self.core.awaited.is_empty() || event.event_type != "tool.execution.completed" {
            return;
        }
        let payload: Value = serde_json::from_str(event.payload.get()).unwrap_or_default();
        if payload["status"] == "failed" && payload["output"] == TIMED_OUT {
            self.core.awaited.remove(0);
            let message = "The agent stopped waiting for a tool, and will not get its result.";
            self.log(Mark::Notice { message: message.into() });
        }
    }

    pub(super) fn catching_up_until(&self) -> Option<Timestamp> {
        let rejoined = self.volatile.rejoined_at.filter(|_| !self.core.awaited.is_empty());
        rejoined.map(|at| later(at, CATCHING_UP)).filter(|end| *end > self.now)
    }

    pub(super) fn send_replies(&mut self) {
        let Some(patience) = self.bridge_patience() else { return };
        let awaited = self.core.awaited.clone();
        let is_for =
            |part: &Part, id: &str| matches!(part, Part::Reply(reply) if reply.call_id == id);
        self.parts.remove(|part| {
            matches!(part, Part::Reply(_)) && !awaited.iter().any(|(id, _)| is_for(part, id))
        });
        if !self.takes_commands() || self.is_mid_batch() || self.catching_up_until().is_some() {
            return;
        }
        for (id, since) in awaited {
            if self.now < later(since, patience.saturating_sub(MARGIN))
                && let Some(Part::Reply(reply)) = self.parts.remove(|part| is_for(part, &id))
            {
                self.core.awaited.retain(|(other, _)| *other != id);
                self.command(CommandType::ToolResult, &reply);
            }
        }
    }
}

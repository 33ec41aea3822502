//! What is particular to Claude and OpenCode under Paperclip's Runner, which reach us through a
//! bridge: their results, and calls that they give up in silence.

use std::time::Duration;

use holdover_config::Effect as ToolEffect;
use holdover_protocol::canonical::Form;
use holdover_protocol::catalog::{BLOCK_TOOL, FINISH_TOOL};
use holdover_protocol::command::{Command, CommandResult, CommandType, ToolResult};
use holdover_protocol::event::{Body, ToolCall};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Machine;
use crate::json::storable;
use crate::log::Mark;
use crate::run::state::{Part, Unheard};
use crate::run::{finish_tools, later};

const MAX_UNHEARD: usize = 128;
/// For the way between the agent and us.
const TRANSIT: Duration = Duration::from_secs(5);
/// A call that arrives this soon after its Runner's return may have waited through the outage.
const BACKLOG: Duration = Duration::from_secs(10);

impl Machine {
    pub(super) fn on_proposal(&mut self, report: Value) {
        if self.spec.is_bridged() {
            self.parts.add(Part::Proposal(storable(report)));
        }
    }

    /// A proposal that the Runner made up comes just before the turn's end. The agent's is followed
    /// by the end of the call that made it.
    pub(super) fn judge_proposal(&mut self, next: &Body) {
        let proposal = self.parts.remove(|part| matches!(part, Part::Proposal(_)));
        let Some(Part::Proposal(report)) = proposal else { return };
        if matches!(next, Body::TurnEnded(_)) || self.parts.result().is_some() {
            return;
        }
        let blocked = report["reportedWorkDisposition"] == "blocked";
        let tool = if blocked { BLOCK_TOOL } else { FINISH_TOOL };
        match finish_tools::accept(tool, &report, &self.spec.criteria) {
            Ok(result) => self.parts.add(Part::Result(result)),
            Err(problem) => {
                self.log(Mark::Notice {
                    message: format!("The agent's result was refused: {problem}"),
                });
            }
        }
    }

    /// How long the bridge waits for a result, if there is a bridge.
    pub(super) fn bridge_patience(&self) -> Option<Duration> {
        self.spec.paperclip_provider()?.patience()
    }

    /// The bridge waits only so long for a result, and then tells the model that the call failed.
    /// It has not: we see it through. So a call with an effect cannot be repeated until its result
    /// is known to have come in time. The error is for the agent.
    pub(super) fn expect_delivery(&mut self, call: &ToolCall) -> Result<(), &'static str> {
        let tool = self.spec.agent.tools.get(&call.operation_id);
        if self.bridge_patience().is_none()
            || tool.is_none_or(|tool| tool.effect == ToolEffect::Read)
        {
            return Ok(());
        }
        let digest = Form::Rust.digest(&json!([call.operation_id, call.input]));
        let unheard = &mut self.core.unheard;
        if unheard.iter().any(|earlier| earlier.digest == digest) {
            return Err("This call was not made, because you made the same one earlier. That one \
                        went ahead, even if you were told that it timed out.");
        } else if unheard.len() >= MAX_UNHEARD {
            return Err("This call was not made, because too many earlier ones were slow.");
        }
        unheard.push(Unheard { call_id: call.call_id.clone(), digest, since: self.now });
        Ok(())
    }

    /// A call whose result has arrived in time may be repeated.
    pub(super) fn note_delivery(&mut self, command: &Command, result: &CommandResult) {
        let delivered = command.kind == CommandType::ToolResult && result.failure().is_none();
        let Some(patience) = self.bridge_patience().filter(|_| delivered) else { return };
        let Some(ToolResult::<IgnoredAny> { call_id, .. }) = command.payload.parse() else {
            return;
        };
        let backlog_ends = self.volatile.rejoined_at.map(|at| later(at, BACKLOG));
        self.core.unheard.retain(|call| {
            let in_time = self.now < later(call.since, patience.saturating_sub(TRANSIT))
                && backlog_ends.is_none_or(|end| end < call.since);
            !(in_time && call.call_id == call_id)
        });
    }
}

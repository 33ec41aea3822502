//! What is checked whenever something reaches a Runner, an agent, a tool or a viewer.

use holdover_config::Tool;
use holdover_protocol::Identity;
use holdover_protocol::message::{FromRunner, ToRunner};
use holdover_storage::{CallId, RunId, Status};
use serde_json::Value;

use super::Witness;
use crate::log::{Body, Entry};
use crate::run::state::Part;
use crate::simulation::incident::Incident;

/// For one run.
const MAX_LAUNCHES: u32 = 5;
/// For one call, until an operator rules on it.
const MAX_FAILED_REQUESTS: i32 = 5;

/// Who ended a Runner.
#[derive(Clone, Copy)]
pub enum Blame {
    Fault,
    Product,
}

impl Witness {
    pub fn launching(&self, run: RunId, runner: &Identity) {
        let mut stored = self.account(run).facts.runners.iter();
        promise!(2, stored.any(|it| it.id == runner.runner_instance_id), "a launch is not stored");
    }

    /// `rivals` is the number of the session's other Runners that are alive.
    pub fn launched(&mut self, run: RunId, rivals: usize) {
        promise!(3, rivals == 0, "a session has a second live Runner");
        let facts = self.facts(run);
        facts.launches += 1;
        let launches = facts.launches;
        promise!(7, launches <= MAX_LAUNCHES, "{run} has launched {launches} Runners");
        self.tally.note_if(launches == MAX_LAUNCHES, Incident::LaunchesAtLimit);
    }

    /// `in_turn` is the run that its agent was working on.
    pub fn runner_ended(&mut self, run: RunId, in_turn: Option<RunId>, blame: Blame) {
        match blame {
            Blame::Fault => self.facts(run).runner_lost = true,
            Blame::Product => self.turn_cut(in_turn),
        }
    }

    pub fn connected(&mut self, run: RunId) {
        self.facts(run).connections += 1;
    }

    pub fn received(&mut self, run: RunId, frames: &[FromRunner]) {
        let weight = |frame: &FromRunner| match frame {
            FromRunner::Event(event) => event.weight(),
            _ => 0,
        };
        self.facts(run).received_bytes += frames.iter().map(weight).sum::<u64>();
    }

    /// A message is put on a Runner's socket.
    pub fn sent(&mut self, to: &Identity, message: &ToRunner) {
        let run = to.run_id.parse().unwrap();
        let (plan, facts, _) = self.open(run);
        let stored = facts.runners.iter().find(|runner| runner.id == to.runner_instance_id);
        match message {
            ToRunner::Command(command) => {
                let mut parts = stored.iter().flat_map(|runner| &runner.commands).rev();
                let is_stored = parts.any(|it| matches!(&**it, Part::Command(it) if it == command));
                promise!(2, is_stored, "{command:?} was sent before it was stored");
            }
            // Where deltas are dropped, a loss shows in the transcript instead.
            ToRunner::Ack(ack) if plan.spec.agent.keep_deltas => {
                let (acked, kept) = (ack.acked_source_seq, stored.map_or(0, |it| it.last_event));
                promise!(
                    2,
                    acked <= kept,
                    "event {acked} of {run} was acknowledged with {kept} stored"
                );
            }
            _ => {}
        }
    }

    pub fn shown(&self, run: RunId, entries: &[Entry]) {
        let log = &self.account(run).facts.log;
        for entry in entries.iter().filter(|entry| matches!(entry.body, Body::Mark { .. })) {
            let is_stored = log.iter().rev().any(|stored| stored == entry);
            promise!(2, is_stored, "{entry:?} was shown before it was stored");
        }
    }

    pub fn turn_began(&mut self, run: RunId, thread: &str, prompt: &Value) {
        let (plan, facts, task) = self.open(run);
        facts.turns += 1;
        promise!(3, facts.turns == 1, "{run} has a second turn");
        promise!(3, *prompt == plan.spec.prompt, "{run} was prompted with {prompt}");
        if task.thread.replace(thread.into()).is_some_and(|last| last != thread) {
            promise!(4, std::mem::take(&mut task.may_start_afresh), "{run} started afresh unasked");
        }
        let overtakes = self.earlier(&self.account(run).plan).any(|it| !it.status.is_final());
        promise!(3, !overtakes, "{run} began before its task's earlier runs had ended");
    }

    /// The product has ended an agent, which was working on `run` if that is given.
    pub fn turn_cut(&self, run: Option<RunId>) {
        let Some(run) = run else { return };
        let status = self.account(run).facts.status;
        let is_over = status.is_final() || status == Status::Stopping;
        promise!(1, is_over, "the agent of {run} was ended while {status:?}");
    }

    pub fn steered(&mut self, run: RunId, text: &Value) {
        let steers = &mut self.facts(run).steers;
        promise!(3, !steers.contains(text), "{text} came twice");
        steers.push(text.clone());
        self.tally.note(Incident::SteerDelivered);
    }

    /// The agent gets the result of a call.
    pub fn heard(&mut self, run: RunId, result: Value) {
        let name = result["callId"].as_str().unwrap().to_owned();
        let earlier = self.facts(run).heard.insert(name.clone(), result);
        promise!(3, earlier.is_none(), "{name} has a second result");
    }

    /// A request leaves for a tool's endpoint.
    pub fn calling(&mut self, run: RunId, call: CallId, tool: &Tool, has_intent: bool) {
        let facts = self.facts(run);
        let Some(name) = facts.calls.get(&call).filter(|_| has_intent) else {
            broken!(2, "{call} was sent before it was stored")
        };
        promise!(5, !tool.approval || facts.approved.contains(name), "{name} was not approved");

        // Each earlier owner may have sent one whose failure it did not live to store.
        let limit = MAX_FAILED_REQUESTS + facts.claims - 1;
        let requests = *facts.requests.entry(call).and_modify(|sent| *sent += 1).or_insert(1);
        promise!(7, requests <= limit, "{name} was sent {requests} times");
        self.tally.note_if(requests == MAX_FAILED_REQUESTS, Incident::ToolRequestsAtLimit);
    }

    pub fn unanswered(&mut self, run: RunId, call: CallId) {
        self.facts(run).unanswered.insert(call);
    }

    pub fn took_effect(&mut self, run: RunId, name: &str) {
        let (plan, facts, _) = self.open(run);
        promise!(3, facts.effects.insert(name.into()), "{name} took effect twice");
        let limit = plan.spec.budget.max_tool_calls.unwrap_or(u64::MAX);
        promise!(5, facts.effects.len() as u64 <= limit, "{name} was over the budget");
    }
}

//! The checkers. They keep their own account of what was stored, sent and done, and hold it against
//! the plans. None of them asks a machine what it believes.

mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use holdover_protocol::Identity;
use holdover_protocol::command::{Command, CommandType};
use holdover_protocol::message::ToRunner;
use holdover_storage::{DecisionId, Fence, Hold, Position, RunId, ServerId, SessionId, Status};
use serde_json::Value;

use super::plan::Plan;
use super::{Tally, count};
use crate::decision::Request;
use crate::hold::Action;
use crate::log::{Body, Entry, Mark};
use crate::run::machine::Writes;
use crate::run::result::Outcome;
use crate::run::state::Part;

#[derive(Default)]
pub struct Witness {
    pub tally: Rc<Tally>,
    /// In order of admission.
    runs: Vec<Account>,
    tasks: BTreeMap<SessionId, Task>,
    paused: bool,
}

#[derive(Default)]
struct Task {
    /// The provider's session in which its last turn began.
    thread: Option<String>,
    may_start_afresh: bool,
    damaged: bool,
    runner_crashed: bool,
}

struct Account {
    plan: Rc<Plan>,
    facts: Facts,
}

#[derive(Default)]
struct Facts {
    /// The last to claim it, and whether that server has given it up or been marked dead.
    owner: Option<(ServerId, bool)>,
    claims: i32,
    stop_stored: bool,
    /// These were stored before the present owner's claim, which therefore knows of them.
    stop_known: bool,
    pause_known: bool,
    abandoned: bool,
    approved: BTreeSet<String>,

    status: Status,
    outcome: Option<Outcome>,
    log: Vec<Entry>,
    tokens: u64,
    decisions: BTreeMap<DecisionId, String>,
    /// By Runner, in order of launch: the last event and the commands that are committed.
    runners: Vec<(String, u64, Vec<Command>)>,

    turns: u32,
    steers: Vec<Value>,
    /// By call: the result that the agent got.
    heard: BTreeMap<String, Value>,
    effects: BTreeSet<String>,
}

impl Witness {
    pub fn note(&self, what: &'static str) {
        count(&self.tally, what);
    }

    fn account(&self, run: RunId) -> &Account {
        self.runs.iter().find(|account| account.plan.run == run).unwrap()
    }

    fn open(&mut self, run: RunId) -> (&Plan, &mut Facts, &mut Task) {
        let account = self.runs.iter_mut().find(|account| account.plan.run == run).unwrap();
        (&account.plan, &mut account.facts, self.tasks.entry(account.plan.session).or_default())
    }

    /// The runs that were admitted to `plan`'s task before it.
    fn earlier(&self, plan: &Plan) -> impl Iterator<Item = &Facts> {
        let before = self.runs.iter().take_while(|account| account.plan.run != plan.run);
        before.filter(|account| account.plan.session == plan.session).map(|account| &account.facts)
    }

    pub fn admitted(&mut self, plan: &Rc<Plan>, owner: Option<ServerId>) {
        trace!("{} is admitted", plan.run);
        self.runs.push(Account { plan: plan.clone(), facts: Facts::default() });
        owner.inspect(|owner| self.claimed(plan.run, *owner));
    }

    pub fn claimed(&mut self, run: RunId, by: ServerId) {
        trace!("{by} claims {run}");
        let paused = self.paused;
        let (_, facts, _) = self.open(run);
        let earlier = facts.owner.replace((by, false));
        promise!(
            1,
            earlier.is_none_or(|(owner, gone)| gone || owner == by),
            "{run} was taken from a live owner"
        );
        facts.claims += 1;
        (facts.stop_known, facts.pause_known) =
            (facts.stop_stored && !facts.status.is_final(), paused);
        match (earlier, facts.status) {
            (None, _) => {}
            _ if facts.stop_known => self.note("takeover with a Stop waiting"),
            (_, Status::Running | Status::Waiting | Status::Held) => {
                self.note("takeover in mid-turn")
            }
            _ => self.note("takeover outside a turn"),
        }
    }

    /// The server has given up all its runs.
    pub fn left(&mut self, server: ServerId) {
        let owners = self.runs.iter_mut().filter_map(|account| account.facts.owner.as_mut());
        owners.for_each(|(owner, gone)| *gone |= *owner == server);
    }

    pub fn marked_dead(&mut self, server: ServerId, was_live: bool) {
        promise!(1, !was_live, "{server} was marked dead with its lock held and its term running");
        self.note("server marked dead");
        self.left(server);
    }

    /// The store has applied `writes`.
    pub fn committed(&mut self, fence: Fence, writes: &Writes) {
        let run = fence.run;
        let (_, facts, task) = self.open(run);
        let is_owner = facts.owner.is_some_and(|(owner, _)| owner == fence.owner);
        promise!(
            1,
            is_owner && facts.claims == fence.generation.0,
            "{fence:?} wrote after its loss"
        );
        facts.owner.iter_mut().for_each(|(_, gone)| *gone |= writes.release);
        facts.take_commands(run, writes);
        for entry in &writes.log {
            let end = facts.log.last().map_or(Position { marks: 1, text: 0 }, Entry::end);
            promise!(
                2,
                entry.start == end,
                "the log of {run} has a gap or an overlap at {entry:?}"
            );
            facts.log.push(entry.clone());
        }
        facts.tokens += writes.receipts.iter().map(|(_, counts)| counts.tokens()).sum::<u64>();
        for (id, request) in &writes.decisions {
            let Request::Approval { input, .. } = request else { continue };
            facts.decisions.insert(*id, input["name"].as_str().unwrap().into());
        }
        let Some((status, summary, outcome)) = &writes.view else { return };
        promise!(3, !facts.status.is_final() || facts.status == *status, "{run} ended twice");
        promise!(3, facts.outcome.is_none() || outcome.is_none(), "{run} has a second outcome");
        let stops = [Status::Stopping, Status::Stopped].contains(status);
        promise!(
            5,
            stops || !facts.stop_known,
            "{run} is {status:?} under an owner that claimed it after its Stop"
        );
        let newly_held = facts.status != Status::Held && *status == Status::Held;
        (facts.status, facts.outcome) = (*status, outcome.clone().or(facts.outcome.take()));
        if newly_held {
            let what = judge_hold(summary.hold.as_ref().unwrap(), task);
            self.note(what);
        }
    }

    /// A message is put on a Runner's socket.
    pub fn sent(&mut self, to: &Identity, message: &ToRunner) {
        let run = to.run_id.parse().unwrap();
        let (plan, facts, _) = self.open(run);
        let stored = facts.runners.iter().find(|(id, ..)| *id == to.runner_instance_id);
        match message {
            ToRunner::Command(command) => {
                let is_stored = stored.is_some_and(|(.., commands)| commands.contains(command));
                promise!(2, is_stored, "{command:?} was sent before it was stored");
            }
            // Where deltas are dropped, a loss shows in the transcript instead.
            ToRunner::Ack(ack) if plan.spec.agent.keep_deltas => {
                let (acked, kept) = (ack.acked_source_seq, stored.map_or(0, |it| it.1));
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
            promise!(
                2,
                log.iter().rev().any(|it| it == entry),
                "{entry:?} was shown before it was stored"
            );
        }
    }

    pub fn launching(&self, run: RunId, runner: &Identity) {
        let mut stored = self.account(run).facts.runners.iter();
        promise!(
            2,
            stored.any(|(id, ..)| *id == runner.runner_instance_id),
            "a launch is not stored"
        );
    }

    pub fn launched(&mut self, rivals: usize) {
        promise!(3, rivals == 0, "a session has a second live Runner");
        self.note("Runner launched");
    }

    /// `in_turn` is the run that its agent was working on, and `blame` what the product did.
    pub fn runner_ended(&mut self, session: &str, in_turn: Option<RunId>, blame: Option<&str>) {
        match blame {
            Some(_) => self.turn_cut(in_turn),
            None => self.tasks.entry(session.parse().unwrap()).or_default().runner_crashed = true,
        }
    }

    pub fn turn_cut(&self, run: Option<RunId>) {
        let Some(run) = run else { return };
        let status = self.account(run).facts.status;
        promise!(
            1,
            status.is_final() || status == Status::Stopping,
            "the agent of {run} was ended while {status:?}"
        );
    }

    pub fn turn_began(&mut self, run: RunId, thread: &str, prompt: &Value) -> Rc<Plan> {
        let (plan, facts, task) = self.open(run);
        facts.turns += 1;
        promise!(
            3,
            facts.turns == 1 && *prompt == plan.spec.prompt,
            "{run} has a second turn, or another's"
        );
        if task.thread.replace(thread.into()).is_some_and(|last| last != thread) {
            promise!(4, std::mem::take(&mut task.may_start_afresh), "{run} started afresh unasked");
        }
        let plan = self.account(run).plan.clone();
        let overtakes = self.earlier(&plan).any(|facts| !facts.status.is_final());
        promise!(3, !overtakes, "{run} began before its task's earlier runs had ended");
        plan
    }

    pub fn steered(&mut self, run: RunId, text: &Value) {
        let steers = &mut self.open(run).1.steers;
        promise!(3, !steers.contains(text), "{text} came twice");
        steers.push(text.clone());
        self.note("steer delivered");
    }

    /// The agent gets the result of a call.
    pub fn heard(&mut self, run: RunId, result: &Value) {
        let name = result["callId"].as_str().unwrap();
        let earlier = self.open(run).1.heard.insert(name.into(), result.clone());
        promise!(3, earlier.is_none(), "{name} has a second result");
    }

    /// A request leaves for a tool's endpoint.
    pub fn calling(&self, run: RunId, name: &str, has_intent: bool, needs_approval: bool) {
        let facts = &self.account(run).facts;
        let is_it =
            |mark: &Mark| matches!(mark, Mark::ToolCall { input, .. } if input["name"] == name);
        promise!(2, has_intent && facts.marks().any(is_it), "{name} was sent before it was stored");
        promise!(5, !needs_approval || facts.approved.contains(name), "{name} was not approved");
    }

    pub fn took_effect(&mut self, run: RunId, name: &str) {
        let (plan, facts, _) = self.open(run);
        promise!(3, facts.effects.insert(name.into()), "{name} took effect twice");
        let limit = plan.spec.budget.max_tool_calls.unwrap_or(u64::MAX);
        promise!(5, facts.effects.len() as u64 <= limit, "{name} was over the budget");
    }

    pub fn stop_stored(&mut self, run: RunId) {
        self.open(run).1.stop_stored = true;
    }

    pub fn pause_stored(&mut self, paused: bool) {
        self.paused = paused;
        self.runs.iter_mut().for_each(|account| account.facts.pause_known &= paused);
    }

    pub fn answered(&mut self, run: RunId, decision: DecisionId, approve: bool) {
        let (_, facts, _) = self.open(run);
        facts.approved.extend(approve.then(|| facts.decisions[&decision].clone()));
        self.note("decision answered");
    }

    pub fn resolved(&mut self, run: RunId, action: Action) {
        let (_, facts, task) = self.open(run);
        facts.abandoned |= action == Action::Fail;
        task.may_start_afresh |= action == Action::Fresh;
    }

    pub fn damaged(&mut self, session: SessionId) {
        self.tasks.entry(session).or_default().damaged = true;
    }
}

/// No outage here is longer than a Runner's grace, so only these holds have a cause.
fn judge_hold(hold: &Hold, task: &Task) -> &'static str {
    match hold.code.as_str() {
        "tool_outcome_unknown" => "hold: tool_outcome_unknown",
        "environment_unreachable" => "hold: environment_unreachable",
        "session_evidence_missing" if task.damaged => "hold: session_evidence_missing",
        _ => broken!(4, "a run is held without cause: {hold:?}"),
    }
}

impl Facts {
    fn marks(&self) -> impl Iterator<Item = &Mark> {
        self.log.iter().filter_map(|entry| match &entry.body {
            Body::Mark { mark, .. } => Some(mark),
            _ => None,
        })
    }

    fn take_commands(&mut self, run: RunId, writes: &Writes) {
        let record = writes.state.as_ref().and_then(|state| state.core.runner.as_ref());
        let named = record.map(|runner| &runner.identity.runner_instance_id);
        if let Some(id) = named.filter(|id| self.runners.last().is_none_or(|last| last.0 != **id)) {
            self.runners.push((id.clone(), 0, Vec::new()));
        }
        let Some((_, kept, commands)) = self.runners.last_mut() else { return };
        *kept = writes.cursors.source_seq;
        for (_, part) in &writes.added_parts {
            let Part::Command(command) = &**part else { continue };
            let forbidden =
                command.kind == CommandType::TurnStart && (self.stop_known || self.pause_known);
            promise!(5, !forbidden, "the turn of {run} was started over a Stop or a pause");
            commands.push(command.clone());
        }
    }
}

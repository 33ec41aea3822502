//! The checkers. They keep their own account of what was stored, sent and done, and hold it against
//! the plans and the documented limits. None of them asks a machine what it believes.
//!
//! This file has the account, and what owners and people add to it.

mod actions;
mod commits;
mod runner;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use holdover_storage::{CallId, Cursors, DecisionId, Hold, RunId, ServerId, SessionId, Status};
use serde_json::Value;

pub use self::actions::Blame;
pub use self::runner::RunnerWitness;
use super::incident::{Incident, Tally};
use super::plan::Plan;
use crate::hold::Action;
use crate::log::Entry;
use crate::run::machine::Writes;
use crate::run::result::Outcome;
use crate::run::state::Part;

pub struct Witness {
    pub tally: Rc<Tally>,
    outbox_bytes: u64,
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
}

struct Account {
    plan: Rc<Plan>,
    facts: Facts,
}

#[derive(Default)]
struct Facts {
    // Its owners.
    last_claimant: Option<ServerId>,
    /// That server has neither given the run up nor been marked dead.
    is_owned: bool,
    claims: i32,

    // What people have said, and what has befallen it.
    stop_stored: bool,
    /// These were stored before the present owner's claim, which therefore knows of them.
    stop_known: bool,
    pause_known: bool,
    failed_by_operator: bool,
    approved: BTreeSet<String>,
    runner_lost: bool,
    environment_failed: bool,

    // What is committed.
    status: Status,
    hold: Option<Hold>,
    outcome: Option<Outcome>,
    cursors: Cursors,
    /// The last commit that had a state.
    last_state: Option<Rc<Writes>>,
    parts: BTreeMap<i32, Arc<Part>>,
    log: Vec<Entry>,
    tokens: u64,
    /// Each call's name in the script.
    calls: BTreeMap<CallId, String>,
    decisions: BTreeMap<DecisionId, String>,
    /// In order of launch.
    runners: Vec<StoredRunner>,
    commits_of_text_alone: u64,

    // What has happened outside the database.
    launches: u32,
    connections: u64,
    /// The weight of the events that servers have received, replays included.
    received_bytes: u64,
    turns: u32,
    steers: Vec<Value>,
    /// By call: the requests sent since an operator last ruled on it.
    requests: BTreeMap<CallId, i32>,
    /// The calls with a request that got no answer.
    unanswered: BTreeSet<CallId>,
    /// By call: the result that the agent got.
    heard: BTreeMap<String, Value>,
    effects: BTreeSet<String>,
}

struct StoredRunner {
    id: String,
    last_event: u64,
    /// All that were ever stored for it.
    commands: Vec<Arc<Part>>,
}

/// What is true of a server's lease, whatever the database makes of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vitality {
    /// Its lock is held, and its term is running.
    Live,
    Frozen,
    Lapsed,
}

impl Witness {
    pub fn new(tally: Rc<Tally>, outbox_bytes: u64) -> Self {
        Self { tally, outbox_bytes, runs: Vec::new(), tasks: BTreeMap::new(), paused: false }
    }

    fn account(&self, run: RunId) -> &Account {
        self.runs.iter().find(|account| account.plan.run == run).unwrap()
    }

    fn open(&mut self, run: RunId) -> (&Plan, &mut Facts, &mut Task) {
        let account = self.runs.iter_mut().find(|account| account.plan.run == run).unwrap();
        (&account.plan, &mut account.facts, self.tasks.entry(account.plan.session).or_default())
    }

    fn facts(&mut self, run: RunId) -> &mut Facts {
        self.open(run).1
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
        let facts = self.facts(run);
        let earlier = facts.last_claimant.replace(by);
        promise!(1, !facts.is_owned || earlier == Some(by), "{run} was taken from a live owner");
        facts.is_owned = true;
        facts.claims += 1;
        facts.stop_known = facts.stop_stored && !facts.status.is_final();
        facts.pause_known = paused;
        let takeover = if facts.stop_known {
            Incident::TakeoverWithStopWaiting
        } else if paused {
            Incident::TakeoverWhilePaused
        } else if facts.is_in_turn() {
            Incident::TakeoverInMidTurn
        } else {
            Incident::TakeoverOutsideTurn
        };
        self.tally.note_if(earlier.is_some(), takeover);
    }

    /// The server has given up all its runs. Says whether it had any.
    pub fn left(&mut self, server: ServerId) -> bool {
        let facts = self.runs.iter_mut().map(|account| &mut account.facts);
        let mut had_runs = false;
        for facts in facts.filter(|facts| facts.last_claimant == Some(server)) {
            had_runs |= std::mem::take(&mut facts.is_owned) && !facts.status.is_final();
        }
        had_runs
    }

    pub fn marked_dead(&mut self, server: ServerId, vitality: Vitality) {
        trace!("{server} is marked dead");
        let is_live = vitality == Vitality::Live;
        promise!(1, !is_live, "{server} was marked dead with its lock held and its term running");
        let was_owner = self.left(server);
        let frozen_owner = was_owner && vitality == Vitality::Frozen;
        self.tally.note_if(frozen_owner, Incident::FrozenOwnerMarkedDead);
    }

    pub fn stop_stored(&mut self, run: RunId) {
        self.facts(run).stop_stored = true;
    }

    pub fn pause_stored(&mut self, paused: bool) {
        self.paused = paused;
        self.runs.iter_mut().for_each(|account| account.facts.pause_known &= paused);
    }

    pub fn answered(&mut self, run: RunId, decision: DecisionId, approve: bool) {
        let facts = self.facts(run);
        facts.approved.extend(approve.then(|| facts.decisions[&decision].clone()));
        self.tally.note(Incident::DecisionAnswered);
    }

    pub fn resolved(&mut self, run: RunId, action: Action) {
        let (_, facts, task) = self.open(run);
        facts.failed_by_operator |= action == Action::Fail;
        task.may_start_afresh |= action == Action::Fresh;
    }

    /// An operator has said whether a call took effect.
    pub fn ruled_on(&mut self, run: RunId, call: CallId) {
        self.facts(run).requests.remove(&call);
    }

    pub fn damaged(&mut self, session: SessionId) {
        self.tasks.entry(session).or_default().damaged = true;
    }

    pub fn environment_failed(&mut self, run: RunId) {
        self.facts(run).environment_failed = true;
    }
}

impl Facts {
    fn is_in_turn(&self) -> bool {
        matches!(self.status, Status::Running | Status::Waiting)
            || self.hold.as_ref().is_some_and(|hold| hold.call.is_some())
    }
}

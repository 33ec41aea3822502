//! The operator's tools. Only an idempotent one recognises a key that it has seen.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};

use holdover_config::{Effect, Tool};
use holdover_storage::{AttemptState, CallId, RunId};
use serde_json::json;

use super::World;
use super::executor::{sleep, timeout, up_to};
use super::incident::Incident;
use super::plan::Ordeal;
use crate::run::state::PendingCall;
use crate::tools::ToolOutcome;

/// A call, and how many of its keys were voided before this one.
type Key = (CallId, usize);

#[derive(Default)]
pub struct Endpoint {
    receipts: BTreeMap<Key, ToolOutcome>,
    voided: BTreeSet<Key>,
    /// Requests that a server may yet send, or that are on their way.
    pending: Vec<(CallId, Weak<()>)>,
}

impl Endpoint {
    /// What an operator finds out: the call's result, or that it has none. `None` is too soon to say.
    pub fn truth(&self, call: CallId) -> Option<Option<ToolOutcome>> {
        let result = self.receipts.iter().find(|((id, _), _)| *id == call).map(|it| it.1.clone());
        let pending =
            self.pending.iter().any(|(id, alive)| *id == call && alive.strong_count() > 0);
        (result.is_some() || !pending).then_some(result)
    }
}

pub fn receipt(outcome: &ToolOutcome) -> Vec<u8> {
    serde_json::to_vec(outcome).unwrap()
}

pub struct Request {
    pub call: CallId,
    world: Rc<World>,
    run: RunId,
    /// What the agent calls it, which owes nothing to the server's ids.
    name: String,
    pub tool: Tool,
    voided: usize,
    /// While this lives, an operator cannot say that the call has had no effect.
    _pending: Rc<()>,
}

impl Request {
    pub fn new(
        world: &Rc<World>,
        run: RunId,
        pending: &PendingCall,
        tool: &Tool,
        voided: usize,
    ) -> Self {
        let (call, _pending) = (pending.id, Rc::new(()));
        world.endpoint.borrow_mut().pending.push((call, Rc::downgrade(&_pending)));
        let name = pending.call.input.to_value()["name"].as_str().unwrap().to_owned();
        let (world, tool) = (world.clone(), tool.clone());
        Self { call, world, run, name, tool, voided, _pending }
    }

    /// The error is the state in which the attempt is left.
    pub async fn send(self, attempt: i32) -> Result<ToolOutcome, AttemptState> {
        let (world, run, call) = (self.world.clone(), self.run, self.call);
        let stored = world.store.borrow().attempts(run, call);
        let has_intent = stored.iter().any(|stored| stored.number == attempt);
        world.witness.borrow_mut().calling(run, call, &self.tool, has_intent);

        let reply = timeout(self.tool.timeout, world.outside.run(self.travel())).await;
        let reply = reply.flatten().unwrap_or(Err(AttemptState::Unknown));
        if reply == Err(AttemptState::Unknown) {
            world.witness.borrow_mut().unanswered(run, call);
        }
        reply
    }

    async fn travel(self) -> Result<ToolOutcome, AttemptState> {
        let (world, patience) = (&self.world, self.tool.timeout);
        let is_down = world.plan(self.run).ordeal == Some(Ordeal::ToolsDown);
        sleep(world.latency()).await;
        if is_down || world.frequent_mishap(Incident::ToolRefused) {
            return Err(AttemptState::Refused);
        } else if world.frequent_mishap(Incident::ToolRequestLost) {
            return Err(AttemptState::Unknown);
        } else if world.frequent_mishap(Incident::ToolRequestLate) {
            sleep(up_to(4 * patience)).await;
        }
        let outcome = self.arrive().ok_or(AttemptState::Refused)?;
        sleep(up_to(patience / 2)).await;
        if world.frequent_mishap(Incident::ToolReplyLost) {
            return Err(AttemptState::Unknown);
        }
        Ok(outcome)
    }

    fn arrive(&self) -> Option<ToolOutcome> {
        let (mut endpoint, key) = (self.world.endpoint.borrow_mut(), (self.call, self.voided));
        (!endpoint.voided.contains(&key)).then_some(())?;
        let outcome = ToolOutcome::success(json!(self.name));
        let seen = endpoint.receipts.insert(key, outcome.clone()).is_some();
        if self.tool.effect == Effect::Once || self.tool.effect == Effect::Idempotent && !seen {
            self.world.witness.borrow_mut().took_effect(self.run, &self.name);
        }
        Some(outcome)
    }

    /// The receipt lookup, which voids a key that it does not know. `None` is no answer.
    pub async fn look_up(self) -> Option<(AttemptState, Option<Vec<u8>>)> {
        sleep(self.world.latency()).await;
        let key = (self.call, self.voided);
        let found = self.world.endpoint.borrow().receipts.get(&key).map(receipt);
        self.world.endpoint.borrow_mut().voided.extend(found.is_none().then_some(key));
        sleep(self.world.latency()).await;
        let (state, incident) = match found {
            Some(_) => (AttemptState::Done, Incident::ReceiptFound),
            None => (AttemptState::Voided, Incident::KeyVoided),
        };
        self.world.tally.note(incident);
        (!self.world.mishap(Incident::ToolReplyLost)).then_some((state, found))
    }
}

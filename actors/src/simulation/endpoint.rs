//! The operator's tools. Only an idempotent one recognises a key that it has seen.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::time::Duration;

use holdover_config::{Effect, Tool};
use holdover_storage::{AttemptState, CallId, RunId};
use serde_json::json;

use super::World;
use super::executor::{chance, now, sleep, some_of, timeout};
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
    pub timeout: Duration,
    world: Rc<World>,
    run: RunId,
    /// What the agent calls it, which owes nothing to the server's ids.
    name: String,
    tool: Tool,
    voided: usize,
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
        let name = pending.call.input["name"].as_str().unwrap().to_owned();
        let (world, tool) = (world.clone(), tool.clone());
        Self { call, timeout: tool.timeout, world, run, name, tool, voided, _pending }
    }

    /// The error is the state in which the attempt is left.
    pub async fn send(self, attempt: i32) -> Result<ToolOutcome, AttemptState> {
        let stored = self.world.store.borrow().attempts(self.run, self.call);
        let has_intent = stored.iter().any(|stored| stored.number == attempt);
        self.world.witness.borrow().calling(self.run, &self.name, has_intent, self.tool.approval);

        let (outside, patience) = (self.world.outside.clone(), self.timeout);
        let trip = async move {
            // Tools fail far more often than connections do.
            let fails = |how| now() < self.world.storm && chance(0.05) && self.world.note(how);
            sleep(self.world.latency()).await;
            if fails("fault: tool refused") {
                return Err(AttemptState::Refused);
            } else if fails("fault: tool request lost") {
                return Err(AttemptState::Unknown);
            } else if fails("fault: tool request late") {
                sleep(some_of(4 * patience)).await;
            }
            let outcome = self.arrive().ok_or(AttemptState::Refused)?;
            sleep(some_of(patience / 2)).await;
            if fails("fault: tool reply lost") { Err(AttemptState::Unknown) } else { Ok(outcome) }
        };
        timeout(patience, outside.run(trip)).await.flatten().unwrap_or(Err(AttemptState::Unknown))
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
        self.world.note("receipt looked up");
        sleep(self.world.latency()).await;
        let state = if found.is_some() { AttemptState::Done } else { AttemptState::Voided };
        (!self.world.mishap("fault: tool reply lost")).then_some((state, found))
    }
}

//! What outlives a Runner's process. A stored copy plus the records since give the same state.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::journal::{Entry, Journal};
use super::outbox::Outbox;
use super::warm::Attach;
use crate::Identity;
use crate::event::Event;

/// One change to [`Durable`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Event(Event),
    Acked(u64),
    Command(Entry),
    Agent(Box<RawValue>),
    Attached(Box<Attach>),
    /// The next run begins, and both sequences with it.
    Moved(Identity),
    Retired,
}

/// Holds no credential: each process needs a ticket of its own.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Durable {
    pub(super) identity: Identity,
    pub(super) outbox: Outbox,
    pub(super) journal: Journal,
    /// A warm attach that has been executed, until the Runner moves.
    pub(super) attach: Option<Box<Attach>>,
    /// Shut down or revoked, for good.
    pub(super) retired: bool,
    agent: Option<Box<RawValue>>,
}

impl Durable {
    pub fn new(identity: Identity) -> Self {
        Self {
            identity,
            outbox: Outbox::default(),
            journal: Journal::default(),
            attach: None,
            retired: false,
            agent: None,
        }
    }

    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Event(event) => self.outbox.push(event),
            Record::Acked(seq) => self.outbox.discard_through(seq),
            Record::Command(entry) => self.journal.put(entry),
            Record::Agent(state) => self.agent = Some(state),
            Record::Attached(attach) => self.attach = Some(attach),
            Record::Moved(next) => *self = Self { agent: self.agent.take(), ..Self::new(next) },
            Record::Retired => self.retired = true,
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// What was last given to [`super::Runner::save_agent`].
    pub fn agent(&self) -> Option<&RawValue> {
        self.agent.as_deref()
    }

    /// The last event that a controller has acknowledged.
    pub fn acked(&self) -> u64 {
        self.outbox.acked()
    }

    /// The weight of the unacknowledged events.
    pub fn outbox_bytes(&self) -> u64 {
        self.outbox.bytes()
    }

    /// Whether this run has had its last event.
    pub fn is_closed(&self) -> bool {
        self.retired || self.attach.is_some()
    }
}

//! What is checked of one Runner, from what it writes to its disk and what arrives on its socket.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use holdover_protocol::event::Event;
use holdover_protocol::runner::Record;

use crate::simulation::World;
use crate::simulation::executor::now;
use crate::simulation::incident::{Incident, Tally};

/// The challenge and the welcome.
const HANDSHAKE_TEXTS: u32 = 2;

pub struct RunnerWitness {
    tally: Rc<Tally>,
    outbox_bytes: u64,
    grace: Duration,
    /// The weight of each unacknowledged event, by its number.
    outbox: BTreeMap<u64, u64>,
    texts_on_socket: u32,
    /// `None` from a welcome until its socket closes.
    alone_since: Option<Duration>,
}

/// The part of an outbox that the agent's output may fill, by `docs/runner.md`.
pub(super) fn window(outbox_bytes: u64) -> u64 {
    outbox_bytes - (outbox_bytes / 4).min(1 << 20)
}

impl RunnerWitness {
    /// For a Runner that starts now.
    pub fn new(world: &World) -> Self {
        Self {
            tally: world.tally.clone(),
            outbox_bytes: world.outbox_bytes,
            grace: world.surroundings.timing.reconnect_grace,
            outbox: BTreeMap::new(),
            texts_on_socket: 0,
            alone_since: Some(now()),
        }
    }

    /// `records` are one write. The write that crosses a limit is kept whole, and none may follow.
    pub fn stored(&mut self, records: &[Record]) {
        let mut events: Vec<&Event> = Vec::new();
        for record in records {
            match record {
                Record::Event(event) => events.push(event),
                Record::Acked(acked) => self.outbox.retain(|number, _| number > acked),
                Record::Moved(_) => self.outbox.clear(),
                _ => {}
            }
        }
        if events.is_empty() {
            return;
        }
        let is_commanded = records.iter().any(|record| matches!(record, Record::Command(_)));
        let limit = if is_commanded { self.outbox_bytes } else { window(self.outbox_bytes) };
        let before = self.held_bytes();
        promise!(7, before < limit, "a Runner adds to an outbox that holds {before} bytes");
        self.outbox.extend(events.iter().map(|event| (event.source_seq, event.weight())));
        self.tally.note_if(self.held_bytes() >= limit, Incident::OutboxAtLimit);
    }

    fn held_bytes(&self) -> u64 {
        self.outbox.values().sum()
    }

    pub fn awaits_welcome(&self) -> bool {
        self.texts_on_socket + 1 == HANDSHAKE_TEXTS
    }

    pub fn text_arrived(&mut self) {
        if self.awaits_welcome() {
            self.alone_since = None;
        }
        self.texts_on_socket += 1;
    }

    pub fn socket_closed(&mut self) {
        self.texts_on_socket = 0;
        self.alone_since.get_or_insert_with(now);
    }

    fn time_alone(&self) -> Duration {
        self.alone_since.map_or(Duration::ZERO, |since| now() - since)
    }

    pub fn still_lives(&self) {
        let alone = self.time_alone();
        promise!(8, alone <= self.grace, "a Runner outlives its grace: it is alone for {alone:?}");
    }

    pub fn gave_up(&self) {
        let alone = self.time_alone();
        promise!(8, alone >= self.grace, "a Runner gave up after only {alone:?}");
        self.tally.note(Incident::GraceEnded);
    }
}

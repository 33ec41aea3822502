//! The events that the controller has not yet acknowledged.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::Fatal;
use crate::Limits;
use crate::encoding::iso_time;
use crate::event::Event;

/// More than an event's own ids and stamps take.
const EVENT_OVERHEAD_BYTES: usize = 2048;

/// An event that has no number yet.
#[derive(Debug, Clone)]
pub struct Draft {
    event_type: &'static str,
    payload: Box<RawValue>,
}

impl Draft {
    pub fn new(event_type: &'static str, payload: &Value) -> Self {
        Self { event_type, payload: to_raw_value(payload).expect("a JSON value serializes") }
    }

    /// Whether the event stays within [`super::Runner::limits`]. Only such a draft may be emitted.
    pub fn fits(&self, limits: Limits) -> bool {
        self.payload.get().len() + EVENT_OVERHEAD_BYTES <= limits.payload_bytes
    }

    pub(super) fn into_event(self, source_seq: u64, now: Timestamp) -> Event {
        Event {
            source_seq,
            event_type: self.event_type.into(),
            priority: match self.event_type {
                "item.started" | "item.delta" => 2,
                "item.completed" => 1,
                _ => 0,
            },
            emitted_at: iso_time(now),
            payload: self.payload,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub(super) struct Outbox {
    acked: u64,
    bytes: u64,
    /// Numbered from `acked + 1`, without gaps.
    events: VecDeque<Event>,
}

/// The weight is added up again, so that it cannot disagree with the events.
#[derive(Deserialize)]
struct Stored {
    acked: u64,
    events: VecDeque<Event>,
}

impl From<Stored> for Outbox {
    fn from(Stored { acked, events }: Stored) -> Self {
        Self { acked, bytes: events.iter().map(Event::weight).sum(), events }
    }
}

impl Outbox {
    pub fn acked(&self) -> u64 {
        self.acked
    }

    pub fn last(&self) -> u64 {
        self.acked + self.events.len() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn push(&mut self, event: Event) {
        self.bytes += event.weight();
        self.events.push_back(event);
    }

    /// The first event beyond `seq` that is still held.
    pub fn after(&self, seq: u64) -> Option<&Event> {
        self.events.get(usize::try_from(seq.saturating_sub(self.acked)).ok()?)
    }

    /// Applies a controller's cumulative ACK.
    pub fn acknowledge(&mut self, seq: u64) -> Result<(), Fatal> {
        if !(self.acked..=self.last()).contains(&seq) {
            return Err(Fatal::AckOutOfBounds { got: seq, acked: self.acked, last: self.last() });
        }
        self.discard_through(seq);
        Ok(())
    }

    pub fn discard_through(&mut self, seq: u64) {
        while let Some(event) = self.events.pop_front_if(|event| event.source_seq <= seq) {
            self.acked = event.source_seq;
            self.bytes -= event.weight();
        }
    }
}

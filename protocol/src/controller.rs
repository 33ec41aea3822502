//! The controller's end of one connection: which events are new, and when to acknowledge them.

use crate::ProtocolError;
use crate::event::Event;
use crate::message::Pong;

/// What a controller holds unacknowledged at most, whatever window a Runner states.
pub const MAX_UNACKNOWLEDGED_BYTES: u64 = 8 * 1024 * 1024;

/// How a Runner paces its events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Flow {
    /// Paperclip's Runner sends a batch and then nothing until all of it is acknowledged.
    StopAndWait,
    /// The built-in Runner sends until this much is unacknowledged.
    Streaming { window: u64 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    New,
    /// Already applied: its ACK was lost.
    Replay,
}

/// Nothing on the wire marks the end of a batch, but a Runner answers a ping only between
/// batches. So a ping follows the first event of each, and its pong is the signal to commit the
/// whole batch at once.
#[derive(Debug)]
pub struct Inbound {
    flow: Flow,
    may_skip: bool,
    /// The last event on this connection. No other number is safe to acknowledge.
    received: Option<u64>,
    acknowledged: Option<u64>,
    unacknowledged_bytes: u64,
    awaiting_pong: bool,
}

impl Inbound {
    /// For a connection that has been sent a welcome and a ping. With `may_skip`, its first event
    /// may lie ahead of the stored cursor, because deltas were acknowledged without being stored.
    pub fn new(may_skip: bool) -> Self {
        Self {
            flow: Flow::StopAndWait,
            may_skip,
            received: None,
            acknowledged: None,
            unacknowledged_bytes: 0,
            awaiting_pong: true,
        }
    }

    /// Places an event against `cursor`, the last one that the run has applied.
    pub fn receive(&mut self, event: &Event, cursor: u64) -> Result<Arrival, ProtocolError> {
        let got = event.source_seq;
        let expected = self.received.unwrap_or(cursor).saturating_add(1);
        let in_order = match self.received {
            Some(_) => got == expected,
            None => got <= expected || self.may_skip,
        };
        // Cursors are stored as signed numbers.
        if !in_order || got == 0 || got > i64::MAX as u64 {
            return Err(ProtocolError::EventGap { expected, got });
        }
        self.received = Some(got);
        self.unacknowledged_bytes += event.weight();
        Ok(if got > cursor { Arrival::New } else { Arrival::Replay })
    }

    pub fn pong(&mut self, pong: &Pong) {
        self.awaiting_pong = false;
        if let Some(window) = pong.streaming_window_bytes {
            self.flow = Flow::Streaming { window };
        }
    }

    /// Whether to send a ping now, to find the end of the batch. Call it after an event.
    pub fn poll_ping(&mut self) -> bool {
        let due = self.flow == Flow::StopAndWait && !self.awaiting_pong;
        self.awaiting_pong |= due;
        due
    }

    /// Whether more events are about to come, which could share a commit with those so far.
    pub fn is_mid_batch(&self) -> bool {
        self.awaiting_pong && self.unacknowledged_bytes < MAX_UNACKNOWLEDGED_BYTES
    }

    /// Whether the Runner has stalled, or soon will, for want of an ACK.
    pub fn needs_ack(&self) -> bool {
        let threshold = match self.flow {
            Flow::StopAndWait => 1,
            Flow::Streaming { window } => (window / 2).clamp(1, MAX_UNACKNOWLEDGED_BYTES),
        };
        !self.is_mid_batch() && self.unacknowledged_bytes >= threshold
    }

    /// The number that acknowledges everything so far, if that is news to the Runner. The caller
    /// sends it once all that it keeps of those events is committed.
    pub fn take_ack(&mut self) -> Option<u64> {
        self.unacknowledged_bytes = 0;
        let previous = std::mem::replace(&mut self.acknowledged, self.received);
        self.received.filter(|_| previous != self.received)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(source_seq: u64) -> Event {
        Event {
            source_seq,
            event_type: "item.delta".into(),
            priority: 2,
            emitted_at: String::new(),
            payload: serde_json::value::to_raw_value(&()).unwrap(),
        }
    }

    #[test]
    fn replays_are_acknowledged_but_not_applied() {
        let mut inbound = Inbound::new(false);
        assert_eq!(inbound.take_ack(), None);
        assert_eq!(inbound.receive(&event(8), 8), Ok(Arrival::Replay));
        assert_eq!(inbound.receive(&event(9), 8), Ok(Arrival::New));
        assert_eq!(inbound.take_ack(), Some(9));
        assert_eq!(inbound.take_ack(), None);
    }

    #[test]
    fn only_a_sparse_cursor_allows_a_jump_and_only_one() {
        let gap = |expected, got| Err(ProtocolError::EventGap { expected, got });
        assert_eq!(Inbound::new(false).receive(&event(26), 8), gap(9, 26));

        let mut sparse = Inbound::new(true);
        assert_eq!(sparse.receive(&event(26), 8), Ok(Arrival::New));
        assert_eq!(sparse.receive(&event(28), 26), gap(27, 28));
    }

    #[test]
    fn a_batch_is_acknowledged_once_when_its_pong_comes() {
        let mut inbound = Inbound::new(false);
        inbound.pong(&Pong::default());
        let mut pings = 0;
        for seq in 1..=128 {
            inbound.receive(&event(seq), seq - 1).unwrap();
            pings += u32::from(inbound.poll_ping());
            assert!(!inbound.needs_ack());
        }
        inbound.pong(&Pong::default());
        assert_eq!((pings, inbound.needs_ack(), inbound.take_ack()), (1, true, Some(128)));
    }

    #[test]
    fn a_streaming_runner_needs_no_ack_until_half_its_window_is_used() {
        let mut inbound = Inbound::new(false);
        let window = 20 * event(1).weight();
        inbound.pong(&Pong { streaming_window_bytes: Some(window), ..Pong::default() });
        for seq in 1..=10 {
            assert!(!inbound.needs_ack());
            inbound.receive(&event(seq), seq - 1).unwrap();
            assert!(!inbound.poll_ping());
        }
        assert!(inbound.needs_ack());
    }
}

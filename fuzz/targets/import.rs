//! Paperclip's `control-plane-state.json`.
#![no_main]
#![allow(dead_code)]

#[path = "../../actors/src/import/file.rs"]
mod file;

use holdover_protocol::ProtocolError;
use jiff::Timestamp;

/// Those of the controller's refusals that the reader gives.
enum Refusal {
    Malformed { line: usize },
    Schema(&'static str),
    Binding(&'static str),
    Event { source_seq: u64, error: ProtocolError },
    InHandoff,
    NoTurn,
    SeveralTurns,
    Dismissed,
    NoLease,
    LeaseExpired(Timestamp),
    Protocol(u32),
}

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    if let Ok(turn) = file::File::parse(json).and_then(|file| file.check(Timestamp::UNIX_EPOCH)) {
        let numbers = turn.events.iter().map(|(event, _)| event.source_seq);
        assert!(numbers.clone().is_sorted_by(|a, b| a < b));
        assert!(numbers.max() <= Some(turn.acked));
    }
});

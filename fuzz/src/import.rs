//! Paperclip's `control-plane-state.json`. Its reader is private to the controller.
#![allow(dead_code, reason = "the controller uses more of these files than the target does")]

#[path = "../../actors/src/import/file.rs"]
mod file;
#[path = "../../actors/src/import/refusal.rs"]
mod refusal;

use jiff::Timestamp;

use self::refusal::Refusal;

pub fn check(json: &[u8]) {
    if let Ok(turn) = file::File::parse(json).and_then(|file| file.check(Timestamp::UNIX_EPOCH)) {
        let numbers = turn.events.iter().map(|(event, _)| event.source_seq);
        assert!(numbers.clone().is_sorted_by(|a, b| a < b));
        assert!(numbers.max() <= Some(turn.acked));
    }
}

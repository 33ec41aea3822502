//! Why a file cannot be imported.

use holdover_protocol::ProtocolError;
use jiff::Timestamp;

/// None of these quotes the file's content.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("It is not a whole control-plane-state.json: see line {line}.")]
    Malformed { line: usize },
    #[error("Its schema is not {0}, the only one that this release imports.")]
    Schema(&'static str),
    #[error("It cannot be trusted, because {0}.")]
    Binding(&'static str),
    #[error("Its event {source_seq} cannot be read: {error}.")]
    Event { source_seq: u64, error: ProtocolError },
    #[error("Its Runner is moving from one run to the next. Let Paperclip finish that first.")]
    InHandoff,
    #[error("It shows no turn that began. Start a new run instead.")]
    NoTurn,
    #[error("It has several turns, and a run here has one.")]
    SeveralTurns,
    #[error("Its Runner was told to exit in mid-turn.")]
    Dismissed,
    #[error("It has no lease for its Runner, or that was revoked.")]
    NoLease,
    #[error("Its Runner's lease expired at {0}, which ended the Runner.")]
    LeaseExpired(Timestamp),
    #[error("Its Runner speaks version {0} of the protocol, and only version 2 is taken.")]
    Protocol(u32),
    #[error("A call to {0:?} is open, and the agent has no such tool. Add it to the agent.")]
    UnknownTool(String),
    #[error("Its run's id was imported before, as run {0}, with another Runner or session.")]
    OtherRun(String),
    #[error("That task exists, and an imported run has to begin a new one.")]
    TaskExists,
}

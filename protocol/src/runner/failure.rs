//! Why a Runner gives up a connection, or exits.

use crate::ProtocolError;

/// Why the Runner gave up a connection. It will dial again, or listen for another.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Hangup {
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    #[error("the controller did not answer in time")]
    Late,
    #[error("the controller has gone silent")]
    Silent,
    #[error("the controller states other terms for the lease")]
    Lease,
    #[error("the controller states another warm transition")]
    Receipt,
    #[error("the controller has too many messages unanswered")]
    Flooded,
    #[error("the Runner is moving to its next run")]
    Moving,
}

/// Why the Runner cannot go on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fatal {
    #[error("no controller welcomed the Runner within the reconnect grace")]
    GraceEnded,
    #[error("the connection lease has expired")]
    LeaseExpired,
    #[error("the controller extended the lease unasked")]
    UnaskedRenewal,
    #[error("the Runner has reached its maximum runtime")]
    RuntimeEnded,
    #[error("the controller acknowledged event {got}, outside {acked} to {last}")]
    AckOutOfBounds { got: u64, acked: u64, last: u64 },
    #[error("expected command {expected}, but command {got} came")]
    CommandGap { expected: u64, got: u64 },
    #[error("command {0} was resent with a change")]
    CommandChanged(u64),
    #[error("a command came behind a suspend, a shutdown or a warm attach")]
    CommandOutOfTurn,
    #[error("the controller did not acknowledge the result of a suspend or shutdown")]
    EndUnacknowledged,
    #[error("the stored state belongs to another Runner, session or run")]
    ForeignState,
    #[error(transparent)]
    Protocol(ProtocolError),
}

/// What a controller's mistake costs: the connection, or the process.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Hangup(#[from] Hangup),
    #[error(transparent)]
    Fatal(#[from] Fatal),
}

impl From<ProtocolError> for Failure {
    fn from(error: ProtocolError) -> Self {
        match error {
            // It would be resent for ever.
            ProtocolError::Malformed("command") => Fatal::Protocol(error).into(),
            _ => Hangup::Protocol(error).into(),
        }
    }
}

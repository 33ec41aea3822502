//! What can be wrong with a peer's message.

/// Why a peer's message was refused. The text never repeats agent content, so it is safe to log.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("malformed {0}")]
    Malformed(&'static str),
    #[error("expected {0}, but another kind of message came")]
    Unexpected(&'static str),
    #[error("the peer does not speak PRP version 2")]
    Version,
    #[error("the message names another Runner, session or run")]
    Identity,
    #[error("the credential is unknown, used or expired")]
    Credential,
    #[error("the peer's proof is wrong")]
    Proof,
    #[error("expected frame {expected}, but frame {got} came")]
    Counter { expected: u64, got: u64 },
    #[error("a frame failed authentication")]
    Forged,
    #[error("a frame of {0} bytes is over the limit")]
    TooLarge(usize),
    #[error("expected event {expected}, but event {got} came")]
    EventGap { expected: u64, got: u64 },
    #[error("a tool call's input does not match its digest")]
    Digest,
}

use std::io;
use std::path::PathBuf;

use holdover_protocol::TICKET_VARIABLE;
use holdover_protocol::runner::Fatal;

/// Why the Runner ended with a failure. Each message is whole, and holds no agent content.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{TICKET_VARIABLE} is not set")]
    NoTicket,
    #[error("cannot listen for SIGTERM: {0}")]
    Signal(io::Error),
    #[error("another Runner is using {0}")]
    Locked(PathBuf),
    #[error("cannot use {path}: {cause}")]
    Disk { path: PathBuf, cause: io::Error },
    #[error("{0} is not in a format that this release reads")]
    Format(PathBuf),
    #[error("{path} is in a newer format, which needs Holdover {release} or later")]
    Newer { path: PathBuf, release: String },
    #[error("{path} is damaged at line {line}")]
    Damaged { path: PathBuf, line: usize },
    #[error("the stored state of the agent cannot be read")]
    AgentState,
    #[error(transparent)]
    Protocol(#[from] Fatal),
}

//! Why a Runner exits with a failure.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use holdover_protocol::TICKET_VARIABLE;
use holdover_protocol::runner::Fatal;

/// Each message includes its cause, and holds no agent content.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{TICKET_VARIABLE} is not set")]
    NoTicket,
    #[error("cannot listen for SIGTERM: {0}")]
    Signal(io::Error),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot use the CA bundle {path}: {cause}")]
    CaBundle { path: PathBuf, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("{0} has no TLS and is not a loopback address. Use wss, or --private-network")]
    Plain(String),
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

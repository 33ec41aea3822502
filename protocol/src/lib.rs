//! PRP, the Paperclip Runner Protocol: wire types, digests, the handshake, the secure channel and
//! the state machines of both ends.
//!
//! Nothing here opens a socket or reads a clock. Callers pass in what arrived and the time, and
//! send what comes back.

pub mod acp;
pub mod canonical;
pub mod catalog;
pub mod channel;
pub mod codec;
pub mod command;
pub mod controller;
pub mod credential;
mod encoding;
pub mod endpoint;
mod error;
pub mod event;
pub mod goal;
pub mod handshake;
mod identity;
pub mod json;
mod json_text;
mod limits;
pub mod message;
#[cfg(test)]
mod properties;
pub mod question;
pub mod runner;
pub mod warm;

pub use error::ProtocolError;
pub use identity::{Identity, is_valid_id};
pub use json_text::JsonText;
pub use limits::{Limits, MAX_HANDSHAKE_BYTES, fragments};

/// The `protocol` field of every envelope.
const PROTOCOL: &str = "paperclip.runner";

/// The only version spoken. Version 1 hides events, and newer Runners still offer 2.
pub const VERSION: u32 = 2;

/// Where a Runner dials, followed by its run's id.
pub const CONNECT_PATH: &str = "/api/runner/v1/connect";

/// The variable in which a Runner is handed its one-use ticket.
pub const TICKET_VARIABLE: &str = "PAPERCLIP_RUNNER_BOOTSTRAP_TICKET";

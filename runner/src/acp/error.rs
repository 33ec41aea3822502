//! What an agent's errors mean.

use agent_client_protocol::{
    Error, ErrorCode, is_connection_terminated, is_incoming_transport_closed,
};

/// Why a session could not be opened. The texts are not yet redacted.
pub enum OpenError {
    /// Another try would end the same way.
    Refused(String),
    Failed(String),
    /// The agent has closed its output.
    Gone,
}

impl From<Error> for OpenError {
    fn from(error: Error) -> Self {
        match error.code {
            _ if is_gone(&error) => Self::Gone,
            ErrorCode::AUTH_REQUIRED => {
                Self::Refused(format!("it is not logged in: {}", describe(&error)))
            }
            _ => Self::Failed(describe(&error)),
        }
    }
}

pub fn describe(error: &Error) -> String {
    let data = error.data.as_ref().map(|data| format!(" {data}"));
    format!("{}{}", error.message, data.unwrap_or_default())
}

pub fn is_gone(error: &Error) -> bool {
    is_incoming_transport_closed(error) || is_connection_terminated(error)
}

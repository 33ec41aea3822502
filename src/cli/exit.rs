//! Exit statuses.

use reqwest::StatusCode;

use super::client::ApiError;
use super::terminal::Closed;

/// clap exits with 2 for bad usage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Error = 1,
    RunFailed = 3,
    RunStopped = 4,
    /// A check was made, and the answer is no.
    Rejected = 5,
    /// There is no answer yet.
    Unknown = 6,
    /// The same command may work later.
    Unavailable = 7,
    Denied = 8,
    NotFound = 9,
    /// As a shell reports SIGINT.
    Interrupted = 130,
    /// As a shell reports SIGPIPE.
    OutputClosed = 141,
}

impl Exit {
    pub fn of_error(error: &anyhow::Error) -> Self {
        match error.downcast_ref::<ApiError>() {
            _ if error.is::<Closed>() => Self::OutputClosed,
            Some(error) if error.is_transient() => Self::Unavailable,
            Some(ApiError::Refused { status, .. }) => match *status {
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Self::Denied,
                StatusCode::NOT_FOUND => Self::NotFound,
                _ => Self::Error,
            },
            _ => Self::Error,
        }
    }

    pub fn of_run(run: &serde_json::Value) -> Self {
        match run["status"].as_str() {
            Some("succeeded") => Self::Success,
            Some("stopped") => Self::RunStopped,
            Some("failed") => Self::RunFailed,
            _ => Self::Unknown,
        }
    }
}

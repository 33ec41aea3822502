//! What callers ask of a controller. Each request is a row first, so any server can take it.

mod admission;
mod controls;

use holdover_config::Name;
use holdover_storage::{RecordError, RunId, StorageError};
use serde::Serialize;
use serde_json::json;

pub use self::admission::{Admission, KeptRequest, RunRequest};
use crate::json::{UNSTORABLE, is_storable};
use crate::tools::MAX_CONTENT_BYTES;

/// Why a request was refused, in words for its caller.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{0}")]
    Invalid(String),
    #[error("{what} is over the limit of {} KiB.", limit / 1024)]
    TooLarge { what: &'static str, limit: usize },
    #[error("There is no agent {given:?}. The agents are: {known}.")]
    UnknownAgent { given: String, known: String },
    #[error("The agent needs the secret \"{0}\", which the company does not have.")]
    SecretMissing(Name),
    #[error("That Idempotency-Key was used for a different request, which started run {0}.")]
    IdempotencyConflict(RunId),
    #[error("That Idempotency-Key was used for a different request to this run.")]
    ControlKeyReused,
    #[error("{0}")]
    Denied(String),
    #[error("The application could not say whether this is allowed. Try again.")]
    AuthorizationUnavailable,
    #[error("The company has spent its budget.")]
    BudgetSpent,
    #[error("The task has too many runs waiting.")]
    QueueFull,
    #[error("The run has taken as many steers, answers and resolutions as it can.")]
    TooManyControls,
    #[error("This server is draining, and starts no runs. Try another.")]
    Draining,
    #[error("This server has as many runs as it may. Try another.")]
    AtCapacity,
    #[error("The run has no turn under way.")]
    NotRunning,
    #[error("The run is not held, or its hold has just been resolved.")]
    NotHeld,
    #[error("This hold takes: {0}.")]
    InvalidAction(String),
    #[error("{0}")]
    InvalidAnswer(String),
    #[error("The decision was already answered.")]
    AlreadyAnswered,
    #[error("The decision is no longer waited for: its agent gave up, or its run is ending.")]
    DecisionWithdrawn,
    #[error("The file was not imported. {0}")]
    NotImportable(#[from] crate::import::Refusal),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<RecordError> for RequestError {
    fn from(error: RecordError) -> Self {
        Self::Storage(error.into())
    }
}

/// Checks that a value is within `limit` bytes of JSON, and can be stored.
fn fits(what: &'static str, value: &impl Serialize, limit: usize) -> Result<(), RequestError> {
    // Measured first, as a copy of a value takes many times the room of its text.
    if !serde_json::to_vec(value).is_ok_and(|text| text.len() <= limit) {
        return Err(RequestError::TooLarge { what, limit });
    }
    let unstorable = || RequestError::Invalid(format!("{what} {UNSTORABLE}."));
    is_storable(&json!(value)).then_some(()).ok_or_else(unstorable)
}

pub(crate) fn check_text(what: &'static str, text: &str) -> Result<(), RequestError> {
    if text.trim().is_empty() {
        return Err(RequestError::Invalid(format!("{what} is empty.")));
    }
    fits(what, &text, MAX_CONTENT_BYTES)
}

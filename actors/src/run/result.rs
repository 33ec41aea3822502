//! How a run ends: its criteria, and its result or failure.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Something that must be true for a run to be done. A bare string is its own id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(from = "GivenCriterion")]
pub struct Criterion {
    pub id: String,
    pub description: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a string or {\"id\", \"description\"}"
)]
enum GivenCriterion {
    Id(String),
    Described { id: String, description: Option<String> },
}

impl From<GivenCriterion> for Criterion {
    fn from(given: GivenCriterion) -> Self {
        match given {
            GivenCriterion::Id(id) => Self { id, description: None },
            GivenCriterion::Described { id, description } => Self { id, description },
        }
    }
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Disposition {
    Done,
    NeedsReview,
    Yielded,
    Blocked,
    /// The agent made no valid finish or block call.
    #[default]
    Unreported,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct RunResult {
    pub disposition: Disposition,
    pub summary: Option<String>,
    /// The whole input of the agent's call.
    pub report: Option<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum FailureCode {
    StartFailed,
    TurnFailed,
    RunnerExited,
    ResultMissing,
    CommandFailed,
    Abandoned,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Failure {
    pub code: String,
    pub message: String,
}

impl Failure {
    pub(crate) fn new(code: FailureCode, message: impl Into<String>) -> Self {
        Self { code: code.to_string(), message: message.into() }
    }

    pub fn abandoned() -> Self {
        Self::new(FailureCode::Abandoned, "An operator ended the run while it was held.")
    }
}

/// Stored sealed: both halves can hold agent content.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub result: Option<RunResult>,
    pub error: Option<Failure>,
}

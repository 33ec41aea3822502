//! Why a run is held, and what clears each hold.

use holdover_storage::{Hold, RecordError, RunId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub enum HoldCode {
    ToolOutcomeUnknown,
    RunnerUnreachable,
    EnvironmentUnreachable,
    FramesRefused,
    EventsMissing,
    ProviderSessionLost,
    SessionEvidenceMissing,
    RecordCorrupt,
    RecordMissing,
    RecordMisplaced,
    FormatUnsupported,
    KeyUnavailable,
    ControllerFailing,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    /// Look again, or wait again.
    Retry,
    /// The tool call took effect.
    Happened,
    /// The tool call took no effect, so it may be made again.
    #[serde(alias = "not-happened")]
    NotHappened,
    /// Start a new provider session, with the task's history.
    Fresh,
    Fail,
}

/// What happened, in a sentence. A parked run's is stored in the clear, so it quotes nobody.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reason {
    pub code: HoldCode,
    pub message: String,
}

impl Reason {
    pub fn new(code: HoldCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// `release` is the one that wrote the record.
    pub fn unreadable(error: &RecordError, release: &str) -> Self {
        let code = match error {
            RecordError::Corrupt(_) => HoldCode::RecordCorrupt,
            RecordError::Missing(_) => HoldCode::RecordMissing,
            RecordError::Misplaced(_) => HoldCode::RecordMisplaced,
            RecordError::Unsupported(_) => HoldCode::FormatUnsupported,
            RecordError::KeyUnavailable(_) => HoldCode::KeyUnavailable,
        };
        let mut message = format!("The run cannot go on because {error}.");
        if code == HoldCode::FormatUnsupported && !release.is_empty() {
            message += &format!(" It needs Holdover {release} or later.");
        }
        Self { code, message }
    }

    /// Every hold also takes [`Action::Fail`].
    pub fn hold(self, run: RunId, actions: &[Action], since: Timestamp) -> Hold {
        let actions: Vec<_> =
            actions.iter().chain([&Action::Fail]).map(Action::to_string).collect();
        Hold {
            code: self.code.to_string(),
            message: self.message,
            since,
            remedy: format!("holdover resolve {run} {}", actions.join("|").replace('_', "-")),
            actions,
            call: None,
            attempt: None,
        }
    }
}

//! What is stored of a run in the clear. Its free text is sealed: see `sealed_text.rs`.
//!
//! Codes and kinds are text here, so that a release can show those that a newer one wrote.

use holdover_config::schema::Time;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::CallId;
use crate::sql::text_column;

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    #[default]
    Queued,
    Starting,
    Running,
    Waiting,
    Held,
    Stopping,
    Succeeded,
    Failed,
    Stopped,
}
text_column!(Status);

impl Status {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Stopped)
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub waiting: Option<Waiting>,
    pub hold: Option<Hold>,
    pub stop: Option<Stop>,
    pub runner: Option<RunnerFacts>,
    pub usage: Usage,
    pub tool_calls: u64,
    pub started_at: Option<Timestamp>,
    /// The release that last wrote the run's checkpoint.
    pub release: String,
    /// In hex. Set by [`Self::sealed`], and taken by [`Self::opened`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sealed_text: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Waiting {
    pub kind: String,
    #[schemars(with = "Time")]
    pub since: Timestamp,
    #[schemars(with = "Option<Time>")]
    pub deadline: Option<Timestamp>,
    pub remedy: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub code: String,
    pub message: String,
    pub since: Timestamp,
    pub actions: Vec<String>,
    pub remedy: String,
    /// The tool call in question, and which attempt of it.
    pub call: Option<CallId>,
    pub attempt: Option<i32>,
}

/// That a Stop was requested. Whether the run has stopped is its status.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Stop {
    pub by: String,
    pub reason: Option<String>,
    pub force: bool,
    #[schemars(with = "Time")]
    pub requested_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct RunnerFacts {
    /// The name of its environment.
    #[serde(default)]
    pub environment: String,
    /// Which of its session's Runners it is: a run's number, and that run's launch.
    #[serde(default)]
    pub launch: String,
    pub host: String,
    pub pid: Option<u32>,
    pub agent_pid: Option<u32>,
    pub provider_session: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub state: UsageState,
    pub counts: Counts,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum UsageState {
    /// Nothing was reported, which is not the same as nothing used.
    #[default]
    Unknown,
    Partial,
    Complete,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// Millionths of a US dollar. Zero where no cost is reported.
    pub cost_micros: u64,
}

impl Counts {
    /// What a token budget counts.
    pub fn tokens(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    pub fn cost_usd(self) -> Option<f64> {
        (self.cost_micros > 0).then(|| self.cost_micros as f64 / 1e6)
    }

    /// Combines each count with its counterpart.
    pub fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: combine(self.input_tokens, other.input_tokens),
            output_tokens: combine(self.output_tokens, other.output_tokens),
            cache_read_tokens: combine(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: combine(self.cache_write_tokens, other.cache_write_tokens),
            cost_micros: combine(self.cost_micros, other.cost_micros),
        }
    }
}

//! A session's goal: an objective that its agent works towards, turn after turn, by itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The longest objective that Paperclip's Runner takes, in characters.
pub const MAX_OBJECTIVE: usize = 4000;

pub const ACTIVE: &str = "active";

/// As the agent reported it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Goal {
    pub objective: String,
    /// Such as `active`, `paused`, `blocked`, `budget_limited` or `complete`.
    pub status: String,
    #[serde(alias = "tokenBudget")]
    pub token_budget: Option<u64>,
    #[serde(alias = "tokensUsed")]
    pub tokens_used: Option<u64>,
    #[serde(alias = "lastReason")]
    pub reason: Option<String>,
}

impl Goal {
    pub fn is_active(&self) -> bool {
        self.status == ACTIVE
    }
}

/// The payload of the `session.goal.*` events.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct GoalReport {
    pub goal: Option<Goal>,
}

/// The payload of `session.goal.set`. What is left out stays as it is.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GoalUpdate {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objective: Option<String>,
    pub status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_budget: Option<u64>,
}

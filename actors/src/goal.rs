//! What people may ask of a session's goal.

use holdover_protocol::goal::MAX_OBJECTIVE;
use holdover_storage::RunRecord;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::decision::Control;
use crate::requests::check_text;
use crate::{Controller, RequestError};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub enum GoalChange {
    /// Replace the objective, and work towards it.
    Set {
        #[schemars(pattern(r"\S"), length(max = MAX_OBJECTIVE))]
        objective: String,
        /// The most tokens that the agent may spend on it.
        #[schemars(range(min = 1, max = MAX_TOKEN_BUDGET))]
        #[serde(default, deserialize_with = "holdover_config::schema::count")]
        token_budget: Option<u64>,
    },
    // With braces, because a unit variant would take any field.
    Pause {},
    Resume {},
    Clear {},
    /// Have the agent report the goal again.
    Refresh {},
}

/// The largest integer that JavaScript holds exactly.
const MAX_TOKEN_BUDGET: u64 = (1 << 53) - 1;

impl Controller {
    pub async fn change_goal(
        &self,
        run: &RunRecord,
        change: GoalChange,
        idempotency_key: Option<&str>,
    ) -> Result<(), RequestError> {
        if let GoalChange::Set { objective, token_budget } = &change {
            check_text("objective", objective)?;
            if objective.chars().count() > MAX_OBJECTIVE {
                let rule = format!("objective: give at most {MAX_OBJECTIVE} characters.");
                return Err(RequestError::Invalid(rule));
            } else if token_budget.is_some_and(|budget| !(1..=MAX_TOKEN_BUDGET).contains(&budget)) {
                let rule = format!("token_budget: give 1 to {MAX_TOKEN_BUDGET}.");
                return Err(RequestError::Invalid(rule));
            }
        }
        self.post_to_turn(run, &Control::Goal(change), idempotency_key).await
    }
}

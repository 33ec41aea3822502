//! The ids that name a Runner and its run.

use serde::{Deserialize, Serialize};

/// The six ids that bind a connection to one run. Every envelope repeats them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub runner_instance_id: String,
    pub environment_lease_id: String,
    pub run_id: String,
    pub normalized_session_id: String,
    pub turn_id: String,
    pub item_id: String,
}

/// Whether this may be one of the six ids of an [`Identity`].
pub fn is_valid_id(id: &str) -> bool {
    id.len() <= 160
        && id.starts_with(|first: char| first.is_ascii_alphanumeric())
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "._:-".contains(c))
}

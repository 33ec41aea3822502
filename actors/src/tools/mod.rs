//! Calling the operator's tools so that an effect whose outcome is unknown is never repeated.

mod call;
mod endpoint;
mod flight;
mod function;
pub(crate) mod plan;

use holdover_config::Tool;
use holdover_protocol::Limits;
use holdover_protocol::catalog::WITHDRAWN;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::call::Call;
use crate::json::{UNSTORABLE, is_storable};

/// The most JSON that a prompt, a steer or an answer may take up. It has to fit in one command
/// of either Runner, with room for a handoff's history.
pub const MAX_CONTENT_BYTES: usize = Limits::PAPERCLIP.content_bytes;
/// The most JSON in a tool's result, under the Runner that takes most.
pub const MAX_RESULT_BYTES: usize = Limits::BUILT_IN.content_bytes;

/// What the agent is told of a call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolOutcome {
    pub result: Value,
    pub is_error: bool,
}

impl ToolOutcome {
    pub(crate) fn withdrawn() -> Self {
        let error = "The agent gave up on the call before it was made.";
        Self { result: json!({ "error": error, "code": WITHDRAWN }), is_error: true }
    }

    pub fn error(message: impl Into<String>) -> Self {
        Self { result: json!({ "error": message.into() }), is_error: true }
    }

    /// A result that would not fit is an error. It is never cut.
    pub fn success(result: Value) -> Self {
        if !is_storable(&result) {
            return Self::error(format!("The call succeeded, but its result {UNSTORABLE}."));
        }
        Self { result, is_error: false }.within(MAX_RESULT_BYTES)
    }

    /// For a Runner that takes no result of more than `limit` bytes.
    pub(crate) fn within(self, limit: usize) -> Self {
        if self.result.to_string().len() <= limit { self } else { Self::too_large(limit) }
    }

    fn too_large(limit: usize) -> Self {
        let limit = limit / 1024;
        Self::error(format!(
            "The call succeeded, but its result is over {limit} KiB and was not kept."
        ))
    }
}

/// The error is for the agent.
pub(crate) fn check_input(tool: &Tool, input: &Value) -> Result<(), String> {
    let schema =
        jsonschema::validator_for(&tool.input_schema).map_err(|error| error.to_string())?;
    schema.validate(input).map_err(|error| {
        // Masked, as the input could be too long to quote.
        let problem = format!("at \"{}\": {}", error.instance_path(), error.masked());
        format!(
            "The input does not fit the schema, {}",
            &problem[..problem.floor_char_boundary(2000)]
        )
    })
}

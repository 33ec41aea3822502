//! Calling the operator's tools so that an effect whose outcome is unknown is never repeated.
//!
//! `plan` decides the next step from a call's stored attempts, and `call` takes it. `flight` makes
//! one attempt, whose `request` goes to an `endpoint` or a `function`.

mod call;
mod endpoint;
pub(crate) mod flight;
mod function;
pub(crate) mod plan;
mod request;

use holdover_config::Tool;
use holdover_protocol::catalog::WITHDRAWN;
use holdover_protocol::{JsonText, Limits};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::call::Call;
use crate::json::UNSTORABLE;

/// The most JSON that a prompt, a steer or an answer may take up. It has to fit in one command
/// of either Runner, with room for a handoff's history.
pub const MAX_CONTENT_BYTES: usize = Limits::PAPERCLIP.content_bytes;
/// The most JSON in a tool's result, under the Runner that takes most.
const MAX_RESULT_BYTES: usize = Limits::BUILT_IN.content_bytes;

/// What the agent is told of a call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolOutcome {
    pub result: JsonText,
    pub is_error: bool,
}

impl ToolOutcome {
    pub(crate) fn withdrawn() -> Self {
        let error = "The agent gave up on the call before it was made.";
        Self { result: json!({ "error": error, "code": WITHDRAWN }).into(), is_error: true }
    }

    pub(crate) fn no_such_tool() -> Self {
        Self::error("There is no such tool.")
    }

    pub(crate) fn error(message: impl Into<String>) -> Self {
        Self { result: json!({ "error": message.into() }).into(), is_error: true }
    }

    /// A result that would not fit is an error. It is never cut.
    pub(crate) fn success(result: impl Into<JsonText>) -> Self {
        let result = result.into();
        if !result.is_storable() {
            return Self::error(format!("The call succeeded, but its result {UNSTORABLE}."));
        }
        Self { result, is_error: false }.within(MAX_RESULT_BYTES)
    }

    /// For a Runner that takes no result of more than `limit` bytes.
    pub(crate) fn within(self, limit: usize) -> Self {
        if self.result.text().len() <= limit { self } else { Self::too_large(limit) }
    }

    fn too_large(limit: usize) -> Self {
        let limit = limit / 1024;
        Self::error(format!(
            "The call succeeded, but its result is over {limit} KiB and was not kept."
        ))
    }
}

/// Checks a call's input against its tool's schema. The error is for the agent.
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

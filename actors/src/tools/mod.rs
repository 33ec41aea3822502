//! Calling the operator's tools so that an effect whose outcome is unknown is never repeated.

mod call;
mod endpoint;
mod flight;
mod plan;

use holdover_config::Tool;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::call::Call;
use crate::json::{UNSTORABLE, is_storable};

/// The most JSON that a prompt, a steer, an answer or a tool's result may take up. It has to fit in
/// one command, with room for a handoff's history.
pub const MAX_CONTENT_BYTES: usize = 400 * 1024;

/// What the agent is told of a call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolOutcome {
    pub result: Value,
    pub is_error: bool,
}

impl ToolOutcome {
    pub fn error(message: impl Into<String>) -> Self {
        Self { result: json!({ "error": message.into() }), is_error: true }
    }

    /// A result that would not fit is an error. It is never cut.
    pub fn success(result: Value) -> Self {
        match result.to_string().len() {
            _ if !is_storable(&result) => {
                Self::error(format!("The call succeeded, but its result {UNSTORABLE}."))
            }
            0..=MAX_CONTENT_BYTES => Self { result, is_error: false },
            _ => Self::too_large(),
        }
    }

    fn too_large() -> Self {
        let limit = MAX_CONTENT_BYTES / 1024;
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

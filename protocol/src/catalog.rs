//! The tools that a controller offers to an agent.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::canonical::content_digest;

/// The tool with which an agent reports its result.
pub const FINISH_TOOL: &str = "paperclip_finish";
/// The tool with which an agent reports that it cannot go on.
pub const BLOCK_TOOL: &str = "paperclip_block";

/// Whether an agent reports its result with this tool.
pub fn is_finish_tool(name: &str) -> bool {
    [FINISH_TOOL, BLOCK_TOOL].contains(&name)
}

/// The `code` in the error of an abandoned call that was never made.
pub const WITHDRAWN: &str = "call_withdrawn";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub operation_id: String,
    pub version: u32,
    pub description: String,
    pub input_schema: Value,
    pub response_schema: Value,
}

impl Operation {
    /// A tool whose result may be any JSON.
    pub fn new(name: &str, description: &str, input_schema: Value) -> Self {
        Self {
            operation_id: name.into(),
            version: 1,
            description: description.into(),
            input_schema,
            response_schema: json!({}),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Catalog {
    schema: String,
    schema_version: u32,
    pub catalog_digest: String,
    pub operations: Vec<Operation>,
}

impl Catalog {
    pub fn new(mut operations: Vec<Operation>) -> Self {
        operations.sort_by(|a, b| a.operation_id.cmp(&b.operation_id));
        Self {
            schema: "paperclip.runner.authorized-tools.v1".into(),
            schema_version: 1,
            catalog_digest: content_digest(&crate::encoding::to_value(&operations)),
            operations,
        }
    }
}

//! What the built-in Runner is told about an Agent Client Protocol agent, and what it reports of one.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AcpSettings {
    pub mode: Option<String>,
    pub permissions: Permissions,
    /// Directories, each with a `SKILL.md`.
    pub skills: Vec<String>,
    pub mcp_servers: BTreeMap<String, McpServer>,
    /// The home directory is the operator's, and other sessions may share it.
    pub shared_home: bool,
}

/// The wire's form of the setting of the same name, as is [`McpServer`]. They are kept apart from
/// the settings' own types so that a change to the settings file cannot change the protocol.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Permissions {
    #[default]
    Ask,
    AllowReads,
    Allow,
    Deny,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum McpServer {
    Stdio { command: Vec<String>, env: BTreeMap<String, String> },
    Http { url: String, headers: BTreeMap<String, String> },
}

/// One use of one of the agent's own tools, as it stands. A later one with its id replaces it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    pub id: String,
    pub title: String,
    /// Such as `read`, `edit`, `execute` or `other`.
    pub kind: String,
    pub status: WorkStatus,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub input: Value,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// The files that it concerns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locations: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlanEntry {
    pub content: String,
    pub status: WorkStatus,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkStatus {
    #[default]
    Pending,
    InProgress,
    Completed,
    Failed,
}

/// What an agent shows of its work beside its messages. It is the payload of an `item.completed`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Aside {
    #[serde(rename = "agentActivity")]
    Activity { activity: Activity },
    /// The whole plan, which replaces the last.
    #[serde(rename = "agentPlan")]
    Plan { entries: Vec<PlanEntry> },
    #[serde(rename = "agentNotice")]
    Notice { message: String },
}

//! What the built-in Runner is told about an Agent Client Protocol agent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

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

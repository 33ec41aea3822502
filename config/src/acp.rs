//! The settings of an agent that speaks the Agent Client Protocol, under the built-in Runner.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::agent::check_command;
use crate::error::Invalid;
use crate::urls::check_http;
use crate::value::{Context, Secret, Source, resolve_env, resolve_table};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AcpAgent {
    pub command: Vec<String>,
    pub mode: Option<String>,
    pub permissions: Permissions,
    /// Directories on the Runner's machine, each with a `SKILL.md`.
    pub skills: Vec<String>,
    pub mcp_servers: BTreeMap<String, McpServer>,
}

/// Who answers when an agent asks whether it may do something.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Permissions {
    /// A person, through a decision.
    #[default]
    Ask,
    /// Reading and searching are allowed, and a person is asked about the rest.
    AllowReads,
    Allow,
    Deny,
}

/// An MCP server that the agent uses by itself. Its calls have no receipts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum McpServer {
    Stdio { command: Vec<String>, env: BTreeMap<String, Secret> },
    Http { url: Url, headers: BTreeMap<String, Secret> },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct McpServerTable {
    command: Option<Vec<String>>,
    #[serde(default)]
    env: BTreeMap<String, Source>,
    url: Option<Url>,
    #[serde(default)]
    headers: BTreeMap<String, Source>,
}

impl McpServerTable {
    pub fn resolve(self, name: &str, context: Context) -> Result<McpServer, Invalid> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
        Invalid::unless(
            plain && !name.is_empty() && !name.starts_with("holdover"),
            "",
            "an MCP server's name has only letters, digits, _ and -, and does not begin with holdover",
        )?;
        match (self.command, self.url) {
            (Some(command), None) if self.headers.is_empty() => {
                check_command("command", &command)?;
                Ok(McpServer::Stdio { command, env: resolve_env(self.env, context)? })
            }
            (None, Some(url)) if self.env.is_empty() => {
                check_http("url", &url)?;
                Ok(McpServer::Http {
                    url,
                    headers: resolve_table("headers", self.headers, context)?,
                })
            }
            _ => Err(Invalid::new("", "give either command and env, or url and headers")),
        }
    }
}

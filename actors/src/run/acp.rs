//! An agent's settings, as the built-in Runner is told them.

use std::collections::BTreeMap;

use holdover_config::{AcpAgent, McpServer, Permissions, Secret};
use holdover_protocol::acp::{self, AcpSettings};

pub(super) fn settings(agent: &AcpAgent, shared_home: bool) -> AcpSettings {
    // Every field and variant is named, so that a new setting cannot be left off the wire unseen.
    let AcpAgent { command: _, mode, permissions, skills, mcp_servers } = agent;
    let servers = mcp_servers.iter();
    AcpSettings {
        mode: mode.clone(),
        permissions: match permissions {
            Permissions::Ask => acp::Permissions::Ask,
            Permissions::AllowReads => acp::Permissions::AllowReads,
            Permissions::Allow => acp::Permissions::Allow,
            Permissions::Deny => acp::Permissions::Deny,
        },
        skills: skills.clone(),
        mcp_servers: servers.map(|(name, server)| (name.clone(), mcp_server(server))).collect(),
        shared_home,
    }
}

fn mcp_server(server: &McpServer) -> acp::McpServer {
    let exposed = |values: &BTreeMap<String, Secret>| {
        values.iter().map(|(name, value)| (name.clone(), value.expose().into())).collect()
    };
    match server {
        McpServer::Stdio { command, env } => {
            acp::McpServer::Stdio { command: command.clone(), env: exposed(env) }
        }
        McpServer::Http { url, headers } => {
            acp::McpServer::Http { url: url.to_string(), headers: exposed(headers) }
        }
    }
}

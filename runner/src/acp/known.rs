//! What particular agents need in order to wait for slow tools, take long results whole, leave our
//! tools to our approvals, and ask before they act.

use agent_client_protocol::v1::schema::{Implementation, McpServerStdio, Meta};
use holdover_protocol::Limits;
use holdover_protocol::acp::{AcpSettings, Permissions};
use serde_json::{Value, json};

use super::mcp::SERVER;
use crate::provider::{Environment, ProviderError};

/// A week, as a call may wait for a person. Node's timers overflow at 24 days.
const TOOL_PATIENCE_SECONDS: u64 = 7 * 24 * 3600;

/// A result's text, with room for what an agent wraps it in. No token is shorter than a byte.
pub const RESULT_SIZE: usize = 2 * Limits::BUILT_IN.content_bytes;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KnownAgent {
    Claude,
    Codex,
    OpenCode,
}

impl KnownAgent {
    pub fn of(agent: &Implementation) -> Option<Self> {
        let names = [
            ("claude", Self::Claude),
            ("@agentclientprotocol/codex-acp", Self::Codex),
            ("opencode", Self::OpenCode),
        ];
        let given = agent.name.to_lowercase();
        names.into_iter().find(|(name, _)| given.contains(name)).map(|(_, known)| known)
    }

    /// Where the operator names none. Claude's own leaves approvals to a model.
    pub fn mode(self, settings: &AcpSettings) -> Option<&'static str> {
        (self == Self::Claude && !settings.shared_home).then_some("default")
    }

    pub fn session_meta(self, settings: &AcpSettings) -> Option<Meta> {
        let mut options = json!({ "allowedTools": [format!("mcp__{SERVER}")] });
        if settings.permissions != Permissions::Allow {
            // A workspace's own settings can hold hooks, which run unasked.
            options["settingSources"] = json!(["user"]);
        }
        let meta = || Meta::from_iter([("claudeCode".into(), json!({ "options": options }))]);
        (self == Self::Claude).then(meta)
    }
}

/// The name that the controller has for a tool, from how an agent spells it.
pub fn our_tool(spelled: &str) -> Option<&str> {
    let prefixes = ["mcp__holdover__", "holdover_", "holdover: ", "mcp.holdover."];
    let tool = prefixes.into_iter().find_map(|prefix| spelled.strip_prefix(prefix));
    tool.or_else(|| spelled.strip_suffix(" (holdover MCP Server)"))
}

/// An agent says who it is only once it runs, and its command may be any wrapper. So each gets the
/// variables of all. What the operator has set stands.
pub fn environment(
    mut given: Environment,
    settings: &AcpSettings,
    workspace: &str,
    bridge: &McpServerStdio,
) -> Result<Environment, ProviderError> {
    let milliseconds = TOOL_PATIENCE_SECONDS * 1000;
    let mut codex = json!({
        "tool_output_token_limit": RESULT_SIZE,
        // Its newer models would call tools from a script, which returns before a slow one does.
        "features": { "code_mode": { "direct_only_tool_namespaces": [format!("mcp__{SERVER}")] } },
        "mcp_servers": { SERVER: {
            "command": bridge.command,
            "args": bridge.args,
            "required": true,
            "startup_timeout_sec": 60,
            "tool_timeout_sec": TOOL_PATIENCE_SECONDS,
            "default_tools_approval_mode": "approve",
        }},
    });
    let mut opencode = json!({
        "experimental": { "mcp_timeout": milliseconds, "continue_loop_on_deny": true },
        "tool_output": { "max_bytes": RESULT_SIZE },
        "permission": { format!("{SERVER}_*"): "allow" },
    });
    let mut plain = vec![
        ("NO_BROWSER", "1".into()),
        ("MCP_TOOL_TIMEOUT", milliseconds.to_string()),
        ("CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT", "0".into()),
        ("CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS", "0".into()),
        ("MAX_MCP_OUTPUT_TOKENS", RESULT_SIZE.to_string()),
    ];
    if settings.permissions != Permissions::Allow {
        // A workspace's own settings can hold plugins and MCP servers, which run unasked.
        codex["projects"] = json!({ workspace: { "trust_level": "untrusted" } });
        plain.push(("OPENCODE_DISABLE_PROJECT_CONFIG", "1".into()));
    }
    // A preconfigured home may well be stricter.
    if !settings.shared_home {
        plain.push(("INITIAL_AGENT_MODE", "workspace-write".into()));
        let servers = settings.mcp_servers.keys().map(|name| format!("{name}_*"));
        for tools in
            ["edit", "bash", "webfetch", "websearch"].map(String::from).into_iter().chain(servers)
        {
            opencode["permission"][tools] = "ask".into();
        }
    }
    for (name, value) in plain {
        given.entry(name.into()).or_insert_with(|| value.into());
    }
    for (name, mut config) in [("CODEX_CONFIG", codex), ("OPENCODE_CONFIG_CONTENT", opencode)] {
        if let Some(text) = given.get(std::ffi::OsStr::new(name)) {
            let invalid =
                |error| ProviderError::Refused(format!("{name} is not a JSON object: {error}"));
            let overlay: Meta =
                serde_json::from_slice(text.as_encoded_bytes()).map_err(|error| {
                    invalid(format!("see line {}, column {}", error.line(), error.column()))
                })?;
            merge(&mut config, overlay.into());
        }
        given.insert(name.into(), config.to_string().into());
    }
    Ok(given)
}

fn merge(base: &mut Value, overlay: Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            for (key, value) in overlay {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, overlay) => *base = overlay,
    }
}

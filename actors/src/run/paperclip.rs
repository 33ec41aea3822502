//! How Paperclip's Runner is launched for each of its providers, and what it is told of them.

use std::path::Path;

use holdover_config::PaperclipProvider::{self, Claude, Codex, OpenCode};
use holdover_protocol::Identity;
use holdover_protocol::canonical::Form;
use holdover_protocol::command::ProviderDescriptor;
use serde_json::{Map, json};

/// The Runner wants each file's digest, and only its own machine can read the file. This takes
/// pairs of a flag and a file up to `--`, and adds them with their digests to the command after it.
const WITH_DIGESTS: &str = r#"while [ "$1" != -- ]; do
sum=$(sha256sum <"$2") || exit
set -- "$@" "$1" "$2" "$1-sha256" "sha256:${sum%% *}"
shift 2
done
shift
exec "$@""#;

/// The Runner accepts one release of each provider, and checks what it is told against that.
const ACPX: &str = "0.13.1";
const OPENCODE: &str = "1.18.29";
const CLAUDE_PROFILE: [(&str, &str); 7] = [
    ("agent", "claude"),
    ("acpxVersion", ACPX),
    ("agentServerPackage", "@agentclientprotocol/claude-agent-acp"),
    ("agentServerVersion", "0.73.0"),
    ("agentRuntimePackage", "@anthropic-ai/claude-agent-sdk"),
    ("agentRuntimeVersion", "0.3.263"),
    ("commandDigest", "sha256:9d73d1f0f121fb96cc8badb28c22d5bff02d8582eb2e40360a81c189e1b9422a"),
];

/// For an agent that has none. ACPX does not start without.
const INSTRUCTIONS: &str = "Do what the user asks.";

/// One Runner of an agent that is under Paperclip's.
pub(super) struct Setup<'a> {
    pub runner: &'a [String],
    pub command: &'a [String],
    pub provider: &'a PaperclipProvider,
    pub identity: &'a Identity,
    /// It lasts as long as the session, so the provider keeps its conversation there.
    pub home: &'a Path,
}

impl Setup<'_> {
    /// The command, without the flags that every Runner gets.
    pub fn command_line(&self) -> Vec<String> {
        let authority = format!("sha256:{}", Form::Rust.digest(&json!(self.command)));
        let (flags, third, more): (&[&str], _, &[&str]) = match self.provider {
            Codex => return self.runner.to_vec(),
            Claude { .. } => (
                &["--acpx-sidecar-command", "--acpx-sidecar-script"],
                None,
                &["--acpx-launch-authority-digest", &authority],
            ),
            OpenCode { executable, .. } => (
                &["--opencode-proxy-command", "--opencode-proxy-script", "--opencode-executable"],
                Some(executable),
                &[],
            ),
        };
        let mut line = vec!["/bin/sh", "-c", WITH_DIGESTS, "holdover"];
        for (flag, file) in flags.iter().zip(self.command.iter().chain(third)) {
            line.extend([*flag, file.as_str()]);
        }
        line.push("--");
        line.extend(self.runner.iter().map(String::as_str));
        line.iter().chain(more).map(|&word| word.into()).collect()
    }

    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let mut variables = match self.provider {
            Codex => return Vec::new(),
            Claude { packages } => vec![
                ("PAPERCLIP_ACPX_PROVIDER_PACKAGE_ROOT", packages.clone()),
                ("PAPERCLIP_ACPX_PROVIDER_PACKAGE_MANIFEST", format!("{packages}/package.json")),
            ],
            OpenCode { own_tools, .. } => vec![
                (
                    "PAPERCLIP_OPENCODE_PERMISSION_MODE",
                    if *own_tools { "allow" } else { "deny" }.into(),
                ),
                (
                    "PAPERCLIP_OPENCODE_RUNTIME_DIR",
                    self.home.join("opencode").display().to_string(),
                ),
            ],
        };
        variables.extend([
            ("PAPERCLIP_RUNNER_INSTANCE_ID", self.identity.runner_instance_id.clone()),
            ("PAPERCLIP_RUN_ID", self.identity.run_id.clone()),
            ("PAPERCLIP_NORMALIZED_SESSION_ID", self.identity.normalized_session_id.clone()),
        ]);
        variables
    }

    pub fn descriptor(&self, mut common: ProviderDescriptor) -> ProviderDescriptor {
        if *self.provider != Codex {
            common.instructions.take_if(|given| given.trim().is_empty());
            common.instructions.get_or_insert_with(|| INSTRUCTIONS.into());
        }
        let named = |kind: &str, driver: &str, version: &str| ProviderDescriptor {
            kind: kind.into(),
            provider: kind.into(),
            driver: driver.into(),
            provider_version: version.into(),
            ..common
        };
        let command = self.command.first().cloned().unwrap_or_default();
        let args: Vec<_> = self.command.iter().skip(1).cloned().collect();
        let named = match self.provider {
            Codex => named("codex", "codex_app_server", "codex-app-server-v1"),
            OpenCode { .. } => named("opencode", "opencode_server", OPENCODE),
            Claude { .. } => {
                let particular = [
                    ("sidecarCommand", json!(command)),
                    ("sidecarArgs", json!(args)),
                    ("runtimeDirectory", json!(self.home.to_string_lossy())),
                    ("normalizedSessionId", json!(self.identity.normalized_session_id)),
                    ("runId", json!(self.identity.run_id)),
                    ("permissionMode", json!("approve-all")),
                    ("permissionModePinned", json!(true)),
                ];
                let profile = CLAUDE_PROFILE.map(|(key, value)| (key, json!(value)));
                let extra = profile.into_iter().chain(particular);
                return ProviderDescriptor {
                    // It finds its conversation by the session's id and directory.
                    provider_session_id: None,
                    extra: Map::from_iter(extra.map(|(key, value)| (key.into(), value))),
                    ..named("acpx", "acpx_runtime", ACPX)
                };
            }
        };
        ProviderDescriptor { command, args, ..named }
    }
}

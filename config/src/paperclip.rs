//! The settings of an agent under Paperclip's Runner.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::agent::check_command;
use crate::error::Invalid;
use crate::{Lifecycle, Permissions, RunnerChoice, Tool};

/// What Paperclip's Runner is to start. Paths are on the Runner's machine.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PaperclipProvider {
    #[default]
    Codex,
    /// Through ACPX. `packages` has the `node_modules` in which Claude is installed.
    Claude { packages: String },
    /// `own_tools` says whether it may use its shell and the like.
    OpenCode { executable: String, own_tools: bool },
}

impl PaperclipProvider {
    /// How long its agent waits for a tool's result. The Runner does not say when it gives up.
    pub fn patience(&self) -> Option<Duration> {
        (*self != Self::Codex).then_some(Duration::from_secs(30))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    #[default]
    Codex,
    Claude,
    OpenCode,
}

/// An agent's `paperclip` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PaperclipTable {
    provider: Kind,
    packages: Option<String>,
    executable: Option<String>,
}

impl PaperclipTable {
    /// Takes `permissions` if the provider has a use for them.
    pub fn resolve(
        mut self,
        runner: Vec<String>,
        command: Option<Vec<String>>,
        model: Option<&str>,
        permissions: &mut Option<Permissions>,
    ) -> Result<RunnerChoice, Invalid> {
        let command = command.ok_or_else(|| Invalid::new("command", "is missing"))?;
        check_command("paperclip_runner", &runner)?;
        check_command("command", &command)?;
        let provider = match self.provider {
            Kind::Codex => PaperclipProvider::Codex,
            Kind::Claude => {
                check_script(&command, "acpx-runtime-sidecar.cjs")?;
                Invalid::unless(model.is_some(), "model", "is missing, and Claude needs one")?;
                let rule = "must be \"allow\": Paperclip's Runner cannot ask on Claude's behalf, \
                            and denies it your tools too if it denies any";
                Invalid::unless(
                    permissions.take() == Some(Permissions::Allow),
                    "permissions",
                    rule,
                )?;
                PaperclipProvider::Claude {
                    packages: path("paperclip.packages", self.packages.take())?,
                }
            }
            Kind::OpenCode => {
                check_script(&command, "opencode-app-server-proxy.cjs")?;
                let is_whole = model.is_some_and(|model| model.contains('/'));
                Invalid::unless(is_whole, "model", "must be given, as provider/model")?;
                PaperclipProvider::OpenCode {
                    executable: path("paperclip.executable", self.executable.take())?,
                    own_tools: is_allowed(permissions.take())?,
                }
            }
        };
        let (packages, executable) = (self.packages.is_none(), self.executable.is_none());
        Invalid::unless(packages, "paperclip.packages", "is only for provider = \"claude\"")?;
        Invalid::unless(executable, "paperclip.executable", "is only for provider = \"opencode\"")?;
        Ok(RunnerChoice::Paperclip { runner, command, provider })
    }
}

/// Refuses what the agent's provider cannot do.
pub(crate) fn check_provider(
    runner: &RunnerChoice,
    lifecycle: Lifecycle,
    tools: &BTreeMap<String, Tool>,
) -> Result<(), Invalid> {
    let RunnerChoice::Paperclip { provider, .. } = runner else { return Ok(()) };
    let is_claude = matches!(provider, PaperclipProvider::Claude { .. });
    let rule = "must be \"per-turn\": Paperclip's Runner cannot move Claude to another run";
    Invalid::unless(!is_claude || lifecycle == Lifecycle::PerTurn, "lifecycle", rule)?;
    // An approval that came after the agent had given the call up would act behind its back.
    let Some(patience) = provider.patience() else { return Ok(()) };
    tools.iter().try_for_each(|(name, tool)| {
        let problem = format!(
            "{name} needs an approval, but this provider gives a call up after {patience:?}. \
             Use the built-in Runner"
        );
        Invalid::unless(!tool.approval, "tools", problem)
    })
}

fn check_script(command: &[String], script: &str) -> Result<(), Invalid> {
    let fits = command.len() == 2 && command.iter().all(|path| path.starts_with('/'));
    let rule = format!("must be two absolute paths: of Node, and of Paperclip's {script}");
    Invalid::unless(fits, "command", rule)
}

/// Paperclip takes a path only in its plainest spelling.
fn path(key: &str, given: Option<String>) -> Result<String, Invalid> {
    let path = given.ok_or_else(|| Invalid::new(key, "is missing"))?;
    let path = path.trim_end_matches('/');
    let mut parts = path.split('/');
    let plain = parts.next() == Some("") && parts.all(|part| !matches!(part, "" | "." | ".."));
    Invalid::unless(plain && !path.is_empty(), key, "must be an absolute path, without . or ..")?;
    Ok(path.into())
}

/// Neither answer is a safe guess, and the usual default of asking is not to be had.
fn is_allowed(permissions: Option<Permissions>) -> Result<bool, Invalid> {
    match permissions {
        Some(Permissions::Allow) => Ok(true),
        Some(Permissions::Deny) => Ok(false),
        _ => Err(Invalid::new(
            "permissions",
            "must be \"allow\" or \"deny\": Paperclip's Runner passes on no request for permission",
        )),
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;

    const CLAUDE: &str = "
        [tools.pay]
        url = 'http://t/'
        [agents.a]
        paperclip_runner = ['/runnerd']
        command = ['/bin/node', '/sidecar.cjs']
        model = 'm'
        permissions = 'allow'
        tools = ['pay']
        paperclip = { provider = 'claude', packages = '/opt/claude/' }";

    #[test]
    fn what_a_provider_could_not_start_with_is_refused() {
        let parse = |text: &str| Config::parse(text, "/c.toml".as_ref(), &|_| None);
        assert!(parse(CLAUDE).is_ok());
        for (old, new, problem) in [
            ("'/bin/node'", "'node'", "command: must be two absolute paths"),
            ("model = 'm'", "", "model: is missing"),
            ("permissions = 'allow'", "", "permissions: must be \"allow\""),
            ("/opt/claude/", "/opt/../claude", "packages: must be an absolute path"),
            ("packages =", "executable =", "packages: is missing"),
            ("'claude'", "'opencode'", "model: must be given, as provider/model"),
            ("'claude'", "'codex'", "packages: is only for provider = \"claude\""),
            ("'claude'", "'cluade'", "claude"),
            ("model =", "lifecycle = 'warm'\nmodel =", "lifecycle: must be \"per-turn\""),
            ("url =", "approval = true\nurl =", "pay needs an approval"),
        ] {
            let error = parse(&CLAUDE.replace(old, new)).unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
}

//! An agent: the file's `[agents.NAME]` table, and what it resolves to.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::acp::{AcpAgent, McpServerTable, Permissions};
use crate::environment::{Environment, LOCAL};
use crate::error::{Invalid, near_miss};
use crate::paperclip::{PaperclipProvider, PaperclipTable, check_provider};
use crate::value::{Context, Secret, Source, check_variable};
use crate::{Budget, Name, Tool};

/// What becomes of a Runner when its turn ends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lifecycle {
    /// It waits for a follow-up until the idle timeout.
    Warm,
    /// It exits, and a follow-up resumes the provider's session in a new process.
    #[default]
    PerTurn,
}

/// Which Runner an agent works under, and what that starts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunnerChoice {
    /// The built-in Runner, which reads the prompt as a script.
    Scripted,
    /// The built-in Runner, with an agent that speaks the Agent Client Protocol.
    Acp(AcpAgent),
    /// Paperclip's Runner, with one of its providers.
    Paperclip { runner: Vec<String>, command: Vec<String>, provider: PaperclipProvider },
}

/// An agent with every default filled in and every reference resolved, so that two agents that
/// mean the same are equal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub runner: RunnerChoice,
    pub environment: Environment,
    /// May hold `{company}` and `{task}`.
    pub workspace: Option<String>,
    /// Run in the workspace once for each session, before its agent starts.
    pub prepare: Option<Vec<String>>,
    #[serde(with = "humantime_serde")]
    pub prepare_timeout: Duration,
    pub lifecycle: Lifecycle,
    #[serde(with = "humantime_serde")]
    pub idle_timeout: Duration,
    pub tools: BTreeMap<String, Tool>,
    /// It has `HOME` if the file gives the agent a `home`.
    pub env: BTreeMap<String, Secret>,
    /// Variables, and the company's secrets that they are given. Admission adds them to `env`.
    pub company_secrets: BTreeMap<String, Name>,
    pub keep_deltas: bool,
    pub model: Option<String>,
    pub instructions: Option<String>,
    /// For each run.
    pub budget: Budget,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AgentTable {
    #[serde(default)]
    scripted: bool,
    command: Option<Vec<String>>,
    paperclip_runner: Option<Vec<String>>,
    paperclip: Option<PaperclipTable>,
    environment: Option<String>,
    workspace: Option<String>,
    prepare: Option<Vec<String>>,
    #[serde(default, with = "crate::duration")]
    prepare_timeout: Option<Duration>,
    home: Option<String>,
    #[serde(default)]
    lifecycle: Lifecycle,
    #[serde(default, with = "crate::duration")]
    idle_timeout: Option<Duration>,
    #[serde(default)]
    tools: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, Source>,
    keep_deltas: Option<bool>,
    model: Option<String>,
    instructions: Option<String>,
    mode: Option<String>,
    permissions: Option<Permissions>,
    skills: Option<Vec<String>>,
    mcp_servers: Option<BTreeMap<String, McpServerTable>>,
    #[serde(default)]
    budget: Budget,
}

impl AgentTable {
    pub fn resolve(
        mut self,
        environments: &BTreeMap<String, Environment>,
        tools: &BTreeMap<String, Tool>,
        context: Context,
    ) -> Result<Agent, Invalid> {
        self.budget.validate().map_err(|problem| Invalid::new("budget", problem))?;
        let runner = self.runner(context)?;
        let environment = self.environment.as_deref().unwrap_or(LOCAL);
        let environment = named(environments, "environments", environment, "environment")?;
        environment.accepts(&runner)?;
        self.prepare.iter().try_for_each(|command| check_command("prepare", command))?;

        let (mut env, mut company_secrets) = (BTreeMap::new(), BTreeMap::new());
        if let Some(home) = self.home.filter(|home| home != "isolated") {
            let rule = "must be \"isolated\" or an absolute path";
            Invalid::unless(home.starts_with('/'), "home", rule)?;
            let earlier = self.env.insert("HOME".into(), Source::Literal(home));
            Invalid::unless(earlier.is_none(), "home", "cannot be given along with env.HOME")?;
        }
        for (name, source) in self.env {
            check_variable(&name)?;
            match source {
                Source::Company { from_secret } => _ = company_secrets.insert(name, from_secret),
                source => {
                    let value = source.resolve(&format!("env.{name}"), context)?;
                    env.insert(name, value);
                }
            }
        }
        let tool = |name: String| named(tools, "tools", &name, "tools").map(|tool| (name, tool));
        let tools = self.tools.into_iter().map(tool).collect::<Result<_, _>>()?;
        check_provider(&runner, self.lifecycle, &tools)?;
        Ok(Agent {
            runner,
            environment,
            workspace: self.workspace.map(workspace).transpose()?,
            prepare: self.prepare,
            prepare_timeout: self.prepare_timeout.unwrap_or(Duration::from_secs(900)),
            lifecycle: self.lifecycle,
            idle_timeout: self.idle_timeout.unwrap_or(Duration::from_secs(600)),
            tools,
            env,
            company_secrets,
            keep_deltas: self.keep_deltas.unwrap_or(true),
            model: self.model,
            instructions: self.instructions,
            budget: self.budget,
        })
    }

    /// Takes the keys that the chosen Runner uses, and refuses any that are left.
    fn runner(&mut self, context: Context) -> Result<RunnerChoice, Invalid> {
        let runner = match (self.scripted, self.paperclip_runner.take(), self.command.take()) {
            (true, None, None) => RunnerChoice::Scripted,
            (true, ..) => {
                return Err(Invalid::new("scripted", "takes no command and no paperclip_runner"));
            }
            (false, Some(runner), command) => {
                Invalid::unless(self.prepare.is_none(), "prepare", "needs the built-in Runner")?;
                let table = self.paperclip.take().unwrap_or_default();
                table.resolve(runner, command, self.model.as_deref(), &mut self.permissions)?
            }
            (false, None, Some(command)) => RunnerChoice::Acp(self.acp(command, context)?),
            (false, None, None) => {
                return Err(Invalid::new("command", "is missing; give it, or set scripted = true"));
            }
        };
        Invalid::unless(self.paperclip.is_none(), "paperclip", "needs paperclip_runner")?;
        for (key, unused) in [
            ("mode", self.mode.is_some()),
            ("permissions", self.permissions.is_some()),
            ("skills", self.skills.is_some()),
            ("mcp_servers", self.mcp_servers.is_some()),
        ] {
            Invalid::unless(!unused, key, "is only for a command under the built-in Runner")?;
        }
        Ok(runner)
    }

    fn acp(&mut self, command: Vec<String>, context: Context) -> Result<AcpAgent, Invalid> {
        check_command("command", &command)?;
        let mut skills = self.skills.take().unwrap_or_default();
        let absolute = skills.iter().all(|dir| dir.starts_with('/'));
        Invalid::unless(absolute, "skills", "must be absolute paths on the Runner's machine")?;
        skills.sort();
        skills.dedup();
        let server = |(name, table): (String, McpServerTable)| {
            let server =
                table.resolve(&name, context).map_err(|e| e.under("mcp_servers", &name))?;
            Ok((name, server))
        };
        let servers = self.mcp_servers.take().into_iter().flatten();
        Ok(AcpAgent {
            command,
            mode: self.mode.take(),
            permissions: self.permissions.take().unwrap_or_default(),
            skills,
            mcp_servers: servers.map(server).collect::<Result<_, Invalid>>()?,
        })
    }
}

/// What `[table.name]` defines. `key` is the agent's setting that names it.
fn named<T: Clone>(
    defined: &BTreeMap<String, T>,
    table: &str,
    name: &str,
    key: &str,
) -> Result<T, Invalid> {
    defined.get(name).cloned().ok_or_else(|| {
        let hint = near_miss(name, defined.keys().map(String::as_str)).unwrap_or_default();
        Invalid::new(key, format!("there is no [{table}.{name}]{hint}"))
    })
}

/// A Runner starts in a directory of its own, where a relative path would mean nothing.
pub(crate) fn check_command(key: &str, command: &[String]) -> Result<(), Invalid> {
    let findable = |program: &String| program.starts_with('/') || !program.contains('/');
    let named = command.first().is_some_and(|program| !program.is_empty() && findable(program));
    Invalid::unless(
        named,
        key,
        "must begin with an absolute path, or the name of a program on PATH",
    )
}

fn workspace(template: String) -> Result<String, Invalid> {
    let rest = template.replace("{company}", "").replace("{task}", "");
    Invalid::unless(template.starts_with('/'), "workspace", "must be an absolute path")?;
    Invalid::unless(!rest.contains(['{', '}']), "workspace", "knows only {company} and {task}")?;
    Ok(template)
}

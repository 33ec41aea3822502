use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Invalid;
use crate::value::{Secret, Source};
use crate::{Budget, Tool, Variables};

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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunnerChoice {
    /// The built-in Runner, which reads the prompt as a script.
    Scripted,
    /// Paperclip's Runner, with a Codex app-server under it.
    Paperclip { runner: Vec<String>, command: Vec<String> },
}

/// An agent with every default filled in and every reference resolved, so that two agents that
/// mean the same are equal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub runner: RunnerChoice,
    /// The Runners' disk.
    pub state_dir: PathBuf,
    /// May hold `{company}` and `{task}`.
    pub workspace: Option<String>,
    pub lifecycle: Lifecycle,
    #[serde(with = "humantime_serde")]
    pub idle_timeout: Duration,
    pub tools: BTreeMap<String, Tool>,
    pub env: BTreeMap<String, Secret>,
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
    environment: Option<String>,
    workspace: Option<String>,
    #[serde(default)]
    lifecycle: Lifecycle,
    #[serde(default, with = "humantime_serde")]
    idle_timeout: Option<Duration>,
    #[serde(default)]
    tools: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, Source>,
    keep_deltas: Option<bool>,
    model: Option<String>,
    instructions: Option<String>,
    #[serde(default)]
    budget: Budget,
}

impl AgentTable {
    pub fn resolve(
        self,
        state_dir: &Path,
        tools: &BTreeMap<String, Tool>,
        variables: Variables,
    ) -> Result<Agent, Invalid> {
        let local = self.environment.as_deref().is_none_or(|name| name == "local");
        Invalid::unless(local, "environment", "the only environment is \"local\"")?;
        self.budget.validate().map_err(|problem| Invalid::new("budget", problem))?;
        let tool = |name: String| match tools.get(&name) {
            Some(tool) => Ok((name, tool.clone())),
            None => Err(Invalid::new("tools", format!("there is no [tools.{name}]"))),
        };
        let variable = |(name, source)| variable(name, source, variables);
        Ok(Agent {
            runner: runner(self.scripted, self.paperclip_runner, self.command)?,
            state_dir: state_dir.to_owned(),
            workspace: self.workspace.map(workspace).transpose()?,
            lifecycle: self.lifecycle,
            idle_timeout: self.idle_timeout.unwrap_or(Duration::from_secs(600)),
            tools: self.tools.into_iter().map(tool).collect::<Result<_, _>>()?,
            env: self.env.into_iter().map(variable).collect::<Result<_, _>>()?,
            keep_deltas: self.keep_deltas.unwrap_or(true),
            model: self.model,
            instructions: self.instructions,
            budget: self.budget,
        })
    }
}

fn runner(
    scripted: bool,
    runner: Option<Vec<String>>,
    command: Option<Vec<String>>,
) -> Result<RunnerChoice, Invalid> {
    match (scripted, runner, command) {
        (true, None, None) => Ok(RunnerChoice::Scripted),
        (true, ..) => Err(Invalid::new("scripted", "takes no command and no paperclip_runner")),
        (false, Some(runner), Some(command)) => {
            check_command("paperclip_runner", &runner)?;
            check_command("command", &command)?;
            Ok(RunnerChoice::Paperclip { runner, command })
        }
        (false, None, Some(_)) => Err(Invalid::new(
            "command",
            "needs paperclip_runner: the built-in Runner runs only the scripted agent",
        )),
        (false, _, None) => {
            Err(Invalid::new("command", "is missing; give it, or set scripted = true"))
        }
    }
}

/// A Runner starts in a directory of its own, where a relative path would mean nothing.
fn check_command(key: &str, command: &[String]) -> Result<(), Invalid> {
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

fn variable(
    name: String,
    source: Source,
    variables: Variables,
) -> Result<(String, Secret), Invalid> {
    let key = format!("env.{name}");
    let portable = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    Invalid::unless(portable, &key, "a variable's name has only letters, digits and _")?;
    let value = source.resolve(variables).map_err(|problem| Invalid::new(&key, problem))?;
    Invalid::unless(!value.expose().contains('\0'), &key, "cannot hold a NUL character")?;
    Ok((name, value))
}

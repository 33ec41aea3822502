use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::agent::AgentTable;
use crate::environment::{Environment, EnvironmentTables};
use crate::error::{Invalid, Text};
use crate::tool::ToolTable;
use crate::value::{Context, Source};
use crate::webhook::{self, WebhookTable};
use crate::{Agent, ConfigError, Name, Network, Tool, Variables, Webhook};

/// The contents of `holdover.toml`.
#[derive(Debug, Clone)]
pub struct Config {
    pub timing: Timing,
    /// The most runs and warm sessions that one server owns.
    pub max_runs: usize,
    /// The most requests that follow a run, or wait for one, at one server.
    pub max_viewers: usize,
    /// How many of those may be for the same run.
    pub max_viewers_per_run: usize,
    /// How long after a run's end nothing of it is pruned.
    pub retention: Duration,
    pub network: Network,
    /// For runs that are admitted under this file. [`LOCAL`](crate::environment::LOCAL) is always there.
    pub environments: BTreeMap<String, Environment>,
    pub agents: BTreeMap<Name, Agent>,
    pub webhooks: BTreeMap<Name, Webhook>,
    /// The web pages that may call the API from another origin.
    pub allowed_origins: Vec<String>,
    /// Reads the metrics, and nothing else.
    pub metrics_token: Option<crate::Secret>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    /// How long a silent server keeps its runs. It is renewed at a third of this.
    #[serde(with = "humantime_serde")]
    pub lease: Duration,
    /// How long a Runner goes on without any server.
    #[serde(with = "humantime_serde")]
    pub reconnect_grace: Duration,
    /// How long a Runner has to connect and open its agent's session.
    #[serde(with = "humantime_serde")]
    pub start_timeout: Duration,
    /// How long an agent has to heed a Stop before it is ended.
    #[serde(with = "humantime_serde")]
    pub stop_deadline: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default, with = "humantime_serde")]
    lease: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    reconnect_grace: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    start_timeout: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    stop_deadline: Option<Duration>,
    max_runs: Option<usize>,
    max_viewers: Option<usize>,
    max_viewers_per_run: Option<usize>,
    #[serde(default, with = "humantime_serde")]
    retention: Option<Duration>,
    ca_bundle: Option<Source>,
    #[serde(default)]
    private_network: bool,
    #[serde(default)]
    environments: EnvironmentTables,
    #[serde(default)]
    agents: BTreeMap<Name, AgentTable>,
    #[serde(default)]
    tools: BTreeMap<String, ToolTable>,
    #[serde(default)]
    webhooks: BTreeMap<Name, WebhookTable>,
    #[serde(default)]
    allowed_origins: Vec<url::Url>,
    metrics_token: Option<Source>,
}

impl Config {
    pub fn load(path: &Path, variables: Variables) -> Result<Self, ConfigError> {
        Self::load_with(path, variables, BTreeMap::new())
    }

    /// `functions` are tools that the file's agents may name beside its own.
    pub fn load_with(
        path: &Path,
        variables: Variables,
        functions: BTreeMap<String, Tool>,
    ) -> Result<Self, ConfigError> {
        let read = |source| ConfigError::Read { path: path.to_owned(), source };
        let text = std::fs::read_to_string(path).map_err(read)?;
        Self::parse_with(&text, &std::path::absolute(path).map_err(read)?, variables, functions)
    }

    /// `path` names the file in errors, and a relative path lies beside it.
    pub fn parse(text: &str, path: &Path, variables: Variables) -> Result<Self, ConfigError> {
        Self::parse_with(text, path, variables, BTreeMap::new())
    }

    pub fn parse_with(
        text: &str,
        path: &Path,
        variables: Variables,
        functions: BTreeMap<String, Tool>,
    ) -> Result<Self, ConfigError> {
        for (name, tool) in &functions {
            tool.check(name).map_err(|Invalid { key, problem }| ConfigError::Function {
                name: name.clone(),
                problem: format!("{key} {problem}").trim().into(),
            })?;
        }
        let source = Text { path, text };
        let document = toml::Deserializer::parse(text).map_err(|error| source.syntax(&error))?;
        let file: File = serde_path_to_error::deserialize(document)
            .map_err(|error| source.unexpected(&error))?;
        let context = Context { variables, beside: path.parent().unwrap_or(path) };
        file.resolve(context, functions).map_err(|invalid| source.invalid(invalid))
    }
}

impl File {
    fn resolve(
        self,
        context: Context,
        mut tools: BTreeMap<String, Tool>,
    ) -> Result<Config, Invalid> {
        let timing = self.timing()?;
        let network = Network::resolve(self.ca_bundle, self.private_network, context)?;
        let environments = self.environments.resolve(timing, &network, context)?;
        for (name, table) in self.tools {
            let taken = "the program already has a tool function of this name";
            Invalid::unless(!tools.contains_key(&name), &format!("tools.{name}"), taken)?;
            let tool = table.resolve(&name, context).map_err(|e| e.under("tools", &name))?;
            tools.insert(name, tool);
        }
        let mut agents = BTreeMap::new();
        for (name, table) in self.agents {
            let agent = table.resolve(&environments, &tools, context);
            agents.insert(name.clone(), agent.map_err(|e| e.under("agents", name.as_str()))?);
        }
        let mut webhooks = BTreeMap::new();
        for (name, table) in self.webhooks {
            let webhook = table.resolve(&agents, context);
            webhooks.insert(name.clone(), webhook.map_err(|e| e.under("webhooks", name.as_str()))?);
        }
        let allowed_origins = self.allowed_origins.iter().map(webhook::origin);
        let allowed_origins = allowed_origins.collect::<Result<_, _>>()?;
        let metrics_token = self.metrics_token.map(|token| token.resolve(context)).transpose();
        let metrics_token =
            metrics_token.map_err(|problem| Invalid::new("metrics_token", problem))?;
        let is_usable = metrics_token.as_ref().is_none_or(|token| !token.expose().is_empty());
        Invalid::unless(is_usable, "metrics_token", "must not be empty")?;
        let max_runs = self.max_runs.unwrap_or(20_000);
        let retention = self.retention.unwrap_or(Duration::from_secs(7 * 24 * 3600));
        Ok(Config {
            timing,
            max_runs,
            max_viewers: self.max_viewers.unwrap_or(20_000),
            max_viewers_per_run: self.max_viewers_per_run.unwrap_or(256),
            retention,
            network,
            environments,
            agents,
            webhooks,
            allowed_origins,
            metrics_token,
        })
    }

    fn timing(&self) -> Result<Timing, Invalid> {
        let pick = |key, given: Option<Duration>, default| {
            let value = given.unwrap_or(Duration::from_secs(default));
            let range = Duration::from_secs(1)..=Duration::from_secs(6 * 3600);
            Invalid::unless(range.contains(&value), key, "must be between 1s and 6h")
                .map(|()| value)
        };
        let timing = Timing {
            lease: pick("lease", self.lease, 60)?,
            reconnect_grace: pick("reconnect_grace", self.reconnect_grace, 420)?,
            start_timeout: pick("start_timeout", self.start_timeout, 60)?,
            stop_deadline: pick("stop_deadline", self.stop_deadline, 10)?,
        };
        Invalid::unless(
            timing.lease < timing.reconnect_grace,
            "lease",
            "must be shorter than reconnect_grace, or Runners would give up before a takeover",
        )?;
        Ok(timing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config, String> {
        let variables = |name: &str| Some(format!("/{name}")).filter(|_| name != "UNSET");
        Config::parse(text, Path::new("/etc/holdover.toml"), &variables).map_err(|e| e.to_string())
    }

    #[test]
    fn omitted_defaults_and_order_do_not_change_an_agent() {
        let tools = "[tools.a]\nurl = 'http://a/'\n[tools.b]\nurl = 'http://b/'\n[agents.x]\n";
        let short = parse(&format!("{tools}scripted = true\ntools = ['a', 'b']")).unwrap();
        let long = "tools = ['b', 'a']\nlifecycle = 'per-turn'\nkeep_deltas = true\n\
                    environment = 'local'\nscripted = true";
        assert_eq!(short.agents, parse(&format!("{tools}{long}")).unwrap().agents);
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let text = "lease = '9s'\n[agents.'助手']\nscripted = true\n";
        let clean = parse(text).unwrap();
        let saved = parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        assert_eq!((clean.timing, clean.agents), (saved.timing, saved.agents));
    }

    #[test]
    fn a_value_from_a_file_loses_what_an_editor_adds() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}first\nsecond \r\n").unwrap();
        let text = format!("[agents.x]\nscripted = true\nenv.A.from_file = {:?}", file.path());
        let agent = parse(&text).unwrap().agents.pop_first().unwrap().1;
        assert_eq!(agent.env["A"].expose(), "first\nsecond ");
    }

    #[test]
    fn errors_name_the_place_and_the_cause() {
        let agent = "[agents.x]\nscripted = true\n";
        for (text, expected) in [
            (
                format!("{agent}lifecyle = 'warm'"),
                "line 3: agents.x.lifecyle: unknown field `lifecyle`; did you mean `lifecycle`?",
            ),
            (
                format!("{agent}lifecycle = 'Warm'"),
                "line 3: agents.x.lifecycle: unknown variant `Warm`; did you mean `warm`?",
            ),
            (
                format!("{agent}tools = ['pya']\n[tools.pyay]\nurl = 'http://t/'"),
                "line 3: agents.x.tools: there is no [tools.pya]; did you mean `pyay`?",
            ),
            (
                "\n[agents.'a.b']\nscripted = true\n\nmode = 'plan'".into(),
                "line 5: agents.a.b.mode: is only for a command",
            ),
            (format!("{agent}env.A.from_file = 'nowhere'"), "env.A: cannot read /etc/nowhere"),
            (format!("{agent}home = '~'"), "line 3: agents.x.home: must be"),
            (
                "[agents.x]\ncommand = ['a']\n[agents.x.mcp_servers.m]".into(),
                "line 3: agents.x.mcp_servers.m: give either",
            ),
            ("lease = '9s'\nlease".into(), "holdover.toml, line 2: "),
            (format!("{agent}tools = ['pay']"), "agents.x.tools: there is no [tools.pay]"),
            (format!("{agent}env.A.from_env = 'UNSET'"), "env.A: UNSET is not set"),
            (format!("{agent}env.A.from_env = 'HOLDOVER_KEY'"), "cannot be passed on"),
            (format!("{agent}workspace = '/w/{{run}}'"), "knows only {company} and {task}"),
            ("[agents.x]".into(), "line 1: agents.x.command: is missing"),
            ("allowed_origins = ['https://a.example/app']".into(), "allowed_origins: an origin is"),
            ("[webhooks.w]\nurl = 'http://w/'".into(), "webhooks.w: missing field `secret`"),
            (
                "[webhooks.w]\nurl = 'http://w/'\nsecret = ''\nagents = ['y']".into(),
                "line 4: webhooks.w.agents: there is no [agents.y]",
            ),
            ("lease = '10m'".into(), "lease: must be shorter than reconnect_grace"),
            ("[tools.t]\nurl = 'file:///x'".into(), "tools.t.url: must begin with http"),
            ("[tools.t]\nurl = 'http://t/'\nsecret = 'abc'".into(), "tools.t.secret"),
            ("[tools.t]\nurl = 'http://t/'\ninput_schema.type = 3".into(), "tools.t.input_schema"),
        ] {
            let error = parse(&text).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}

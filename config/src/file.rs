//! Reading `holdover.toml`: its top-level keys, and the order in which its tables are resolved.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use crate::agent::AgentTable;
use crate::environment::{Environment, EnvironmentTables};
use crate::error::{FileText, Invalid};
use crate::tool::ToolTable;
use crate::value::{Context, Source};
use crate::webhook::WebhookTable;
use crate::{
    Agent, ConfigError, Name, Network, Secret, Timing, Tool, Variables, Webhook, text, urls,
};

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
    /// [`LOCAL`](crate::environment::LOCAL) is always there.
    pub environments: BTreeMap<String, Environment>,
    pub agents: BTreeMap<Name, Agent>,
    pub webhooks: BTreeMap<Name, Webhook>,
    /// The web pages that may call the API from another origin.
    pub allowed_origins: Vec<String>,
    /// Reads the metrics, and nothing else.
    pub metrics_token: Option<Secret>,
}

/// The file as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default, with = "crate::duration")]
    lease: Option<Duration>,
    #[serde(default, with = "crate::duration")]
    reconnect_grace: Option<Duration>,
    #[serde(default, with = "crate::duration")]
    start_timeout: Option<Duration>,
    #[serde(default, with = "crate::duration")]
    stop_deadline: Option<Duration>,
    max_runs: Option<usize>,
    max_viewers: Option<usize>,
    max_viewers_per_run: Option<usize>,
    #[serde(default, with = "crate::duration")]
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
        let text = text::read(path).map_err(read)?;
        Self::parse_with(&text, &std::path::absolute(path).map_err(read)?, variables, functions)
    }

    /// `path` names the file in errors, and a relative path lies beside it.
    pub fn parse(text: &str, path: &Path, variables: Variables) -> Result<Self, ConfigError> {
        Self::parse_with(text, path, variables, BTreeMap::new())
    }

    /// As [`Self::parse`], with the `functions` of [`Self::load_with`].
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
        let source = FileText { path, text };
        let document = toml::Deserializer::parse(text).map_err(|error| source.syntax(&error))?;
        let file: File = serde_path_to_error::deserialize(document)
            .map_err(|error| source.unexpected(&error))?;
        let context = Context { variables, dir: path.parent().unwrap_or(path) };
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
        let allowed_origins = self.allowed_origins.iter().map(urls::origin);
        let allowed_origins = allowed_origins.collect::<Result<_, _>>()?;
        let metrics_token =
            self.metrics_token.map(|token| token.resolve_token("metrics_token", context));
        Ok(Config {
            timing,
            max_runs: self.max_runs.unwrap_or(20_000),
            max_viewers: self.max_viewers.unwrap_or(20_000),
            max_viewers_per_run: self.max_viewers_per_run.unwrap_or(256),
            retention: self.retention.unwrap_or(Duration::from_secs(7 * 24 * 3600)),
            network,
            environments,
            agents,
            webhooks,
            allowed_origins,
            metrics_token: metrics_token.transpose()?,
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
mod tests;

//! Setting Holdover up inside an application.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::FutureExt;
use holdover_actors::ControllerOptions;
use holdover_actors::application::{Action, Application, BoxError, Hook, Verdict};
use holdover_config::{Config, ConfigError, ServerSettings, process_variable};
use holdover_storage::OpenError;
use url::Url;

use super::tool::UntypedTool;
use super::{Holdover, Runner, Tool};
use crate::listener;

/// Of an operator's token that other machines can try. Nothing limits their guesses.
const MIN_TOKEN_CHARACTERS: usize = 16;

/// Why Holdover did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("the prefix {0:?} must be like /agents, with only letters, digits and /-._~")]
    Prefix(String),
    #[error(transparent)]
    Database(#[from] OpenError),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("HOLDOVER_TLS_CERT and HOLDOVER_TLS_KEY cannot be used together: {0}")]
    Tls(BoxError),
    #[error("cannot hide this process's memory from agents: {0}")]
    Exposed(io::Error),
    #[error("{0}")]
    Controller(BoxError),
}

pub(crate) enum Source {
    /// The file that `HOLDOVER_CONFIG` names, or `holdover.toml`.
    Default,
    File(PathBuf),
    Text(String),
    Read(Box<Config>),
}

type Variables = Box<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// Settings for a [`Holdover`] that has not started yet.
#[must_use]
pub struct Builder {
    runner: Runner,
    prefix: String,
    variables: Variables,
    pub(crate) source: Source,
    /// In place of those in the variables.
    pub(crate) settings: Option<ServerSettings>,
    pub(crate) tools: Vec<UntypedTool>,
    authorize: Option<Hook<Action, Result<Verdict, BoxError>>>,
}

impl Builder {
    pub(super) fn new(runner: Runner) -> Self {
        Self {
            runner,
            prefix: String::new(),
            variables: Box::new(process_variable),
            source: Source::Default,
            settings: None,
            tools: Vec::new(),
            authorize: None,
        }
    }

    /// The path that every route is under, such as `/agents`. With none, Holdover answers every
    /// request that no earlier service of the app takes.
    pub fn prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.trim_end_matches('/').into(), ..self }
    }

    /// The file that names the agents. By default it is `HOLDOVER_CONFIG`, or else `holdover.toml`.
    pub fn config_file(self, path: impl Into<PathBuf>) -> Self {
        Self { source: Source::File(path.into()), ..self }
    }

    /// The text of such a file. Its relative paths start from the working directory.
    pub fn config(self, toml: impl Into<String>) -> Self {
        Self { source: Source::Text(toml.into()), ..self }
    }

    /// Where `HOLDOVER_KEY` and the other variables come from, in place of the environment.
    pub fn variables(self, get: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { variables: Box::new(get), ..self }
    }

    /// Adds a tool, which an agent gets by naming it in its `tools`.
    pub fn tool<I, O>(mut self, tool: Tool<I, O>) -> Self {
        self.tools.push(tool.untyped);
        self
    }

    /// Asks the application before each run is admitted and before each attempt at a tool call,
    /// also after a takeover. An error, a panic or 10 s without an answer allows nothing.
    ///
    /// ```
    /// use holdover::{Action, BoxError, Verdict};
    ///
    /// async fn authorize(action: Action) -> Result<Verdict, BoxError> {
    ///     Ok(match action {
    ///         Action::Call(call) if call.tool == "refund" && call.metadata["role"] != "manager" => {
    ///             Verdict::Deny("Only a manager may refund.".into())
    ///         }
    ///         _ => Verdict::Allow,
    ///     })
    /// }
    /// # let builder = holdover::Holdover::builder(holdover::Runner::command(["holdover", "runner"]));
    /// let builder = builder.authorize(authorize);
    /// ```
    pub fn authorize<F>(self, hook: impl Fn(Action) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Verdict, BoxError>> + Send + 'static,
    {
        Self { authorize: Some(Arc::new(move |action| hook(action).boxed())), ..self }
    }

    /// Migrates the database, joins its other servers and starts taking runs over.
    ///
    /// `address` is where the application has bound its listener. Runners and other servers are
    /// sent there, unless `HOLDOVER_PUBLIC_URL` and `HOLDOVER_ADVERTISE_URL` say otherwise.
    ///
    /// Local agents have the application's user, and could read its secrets from `/proc`. So this
    /// makes the process undumpable: it leaves no core file, and only root can attach a debugger.
    pub async fn start(self, address: SocketAddr) -> Result<Holdover, StartError> {
        nix::sys::prctl::set_dumpable(false).map_err(|error| StartError::Exposed(error.into()))?;
        self.start_exposed(address).await
    }

    /// The same, but the process stays dumpable, as a test's should.
    pub(crate) async fn start_exposed(self, address: SocketAddr) -> Result<Holdover, StartError> {
        let Self { runner, prefix, variables, source, settings, tools, authorize } = self;
        if !is_prefix(&prefix) {
            return Err(StartError::Prefix(prefix));
        }
        let settings = settings.map_or_else(|| ServerSettings::from_variables(&variables), Ok)?;
        check_token(&settings, address)?;
        let (mut described, mut functions) = (BTreeMap::new(), HashMap::new());
        for UntypedTool { name, settings, function } in tools {
            functions.insert(name.clone(), function);
            if described.insert(name.clone(), settings).is_some() {
                Err(ConfigError::Function { name, problem: "it was added twice".into() })?;
            }
        }
        let mounted = |mut url: Url| {
            url.set_path(&prefix);
            url
        };
        let own = |given: &Option<Url>, default: fn(SocketAddr) -> Url| {
            given.clone().unwrap_or_else(|| mounted(default(address)))
        };
        let runtime = tokio::runtime::Handle::current();
        let options = ControllerOptions {
            config: source.read(&variables, described)?,
            public_url: own(&settings.public_url, listener::local_url),
            advertise_url: own(&settings.advertise_url, listener::network_url),
            runner_command: runner.0,
            certificate: settings.tls.as_ref().and_then(|tls| tls.chain.first().cloned()),
            application: Application { runtime, functions, authorize },
        };
        Holdover::start(settings, options, prefix).await
    }
}

impl Source {
    fn read(
        self,
        variables: &Variables,
        functions: BTreeMap<String, holdover_config::Tool>,
    ) -> Result<Config, ConfigError> {
        let default = Path::new("holdover.toml");
        match self {
            Self::Default => {
                let named = variables("HOLDOVER_CONFIG").filter(|path| !path.is_empty());
                Self::File(named.map_or(default.into(), Into::into)).read(variables, functions)
            }
            Self::File(path) => Config::load_with(&path, variables, functions),
            Self::Text(text) => {
                let here = std::path::absolute(default);
                let here = here.map_err(|source| ConfigError::Read { path: ".".into(), source })?;
                Config::parse_with(&text, &here, variables, functions)
            }
            Self::Read(config) => Ok(*config),
        }
    }
}

fn check_token(settings: &ServerSettings, address: SocketAddr) -> Result<(), ConfigError> {
    let is_short = settings.operator_token.expose().chars().count() < MIN_TOKEN_CHARACTERS;
    if is_short && !address.ip().to_canonical().is_loopback() {
        let problem = format!(
            "must have at least {MIN_TOKEN_CHARACTERS} characters, since other machines can reach \
             {address}. `holdover keygen` prints a value that will do"
        );
        return Err(ConfigError::Variable { name: "HOLDOVER_TOKEN", problem });
    }
    Ok(())
}

/// Anything else would mean one thing to the router and another in a URL.
fn is_prefix(prefix: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~".contains(c);
    let is_segment = |part: &str| !matches!(part, "" | "." | "..") && part.chars().all(is_plain);
    prefix.is_empty() || prefix.strip_prefix('/').is_some_and(|it| it.split('/').all(is_segment))
}

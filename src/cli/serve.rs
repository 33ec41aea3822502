//! `holdover serve`, and the steps of starting a server that other commands share.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use holdover::{Server, StartError};
use holdover_config::{Config, ConfigError, ServerSettings, process_variable};
use holdover_load::server::LISTENING;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;

use super::{Exit, signals, terminal};

/// How long a start-up may go on after a request to stop.
const START_GRACE: Duration = Duration::from_secs(3);

#[derive(Args)]
#[command(after_help = "It needs HOLDOVER_DATABASE_URL (or DATABASE_URL), HOLDOVER_KEY and \
                        HOLDOVER_TOKEN.\nIt listens on HOLDOVER_LISTEN, all interfaces on PORT, or \
                        127.0.0.1:7420.\n\
                        Behind a load balancer, set HOLDOVER_PUBLIC_URL to its address.")]
pub struct Serve {
    /// The file that names the agents and their tools
    #[arg(long, env = "HOLDOVER_CONFIG", value_name = "FILE", default_value = "holdover.toml")]
    config: PathBuf,
    /// Start the built-in Runner with this command, which gets its flags [default: holdover runner]
    #[arg(last = true, value_name = "RUNNER")]
    runner: Vec<String>,
}

impl Serve {
    pub fn run(self) -> Result<Exit> {
        prepare_process()?;
        actix::System::new().block_on(async {
            let stop = signals::stop_requests()?;
            let settings = ServerSettings::from_variables(&process_variable)?;
            if let Some(server) = start(settings, load(&self.config)?, self.runner, &stop).await? {
                // A closed stdout must not stop a server.
                let _ = terminal::say(format_args!("{LISTENING}{}", address(&server)));
                stop.cancelled().await;
                server.shutdown().await;
            }
            Ok(Exit::Success)
        })
    }
}

/// For any command that holds secrets and starts Runners.
pub fn prepare_process() -> Result<()> {
    // Agents run as our user, and could otherwise read the key from /proc.
    prctl::set_dumpable(false).context("cannot hide this process's memory from agents")?;
    // Each Runner and each viewer takes a descriptor.
    let files = Resource::RLIMIT_NOFILE;
    if let Err(error) = getrlimit(files).and_then(|(_, hard)| setrlimit(files, hard, hard)) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    Ok(())
}

pub fn load(path: &Path) -> Result<Config> {
    match Config::load(path, &process_variable) {
        Err(ConfigError::Read { path, source }) if source.kind() != ErrorKind::InvalidData => {
            let error = ConfigError::Read { path, source };
            bail!("{error}. Name the file with --config or HOLDOVER_CONFIG")
        }
        loaded => Ok(loaded?),
    }
}

/// `None` if `stop` cut the start-up short.
pub async fn start(
    settings: ServerSettings,
    config: Config,
    runner: Vec<String>,
    stop: &CancellationToken,
) -> Result<Option<Server>> {
    let runner = if runner.is_empty() { vec![program()?, "runner".into()] } else { runner };
    let starting = Server::start(settings, config, runner);
    let given_up = async {
        stop.cancelled().await;
        // A start-up that is about to finish may have claimed runs, and should hand them back.
        tokio::time::sleep(START_GRACE).await;
    };
    tokio::select! {
        started = starting => match started {
            Err(error @ StartError::Listen { .. }) => {
                bail!("{error}. Choose another address with HOLDOVER_LISTEN")
            }
            started => Ok(Some(started?)),
        },
        () = given_up => Ok(None),
    }
}

pub fn address(server: &Server) -> &str {
    server.url().as_str().trim_end_matches('/')
}

/// The absolute path of this program.
pub fn program() -> Result<String> {
    let path = std::env::current_exe().context("cannot find this program's own path")?;
    path.to_str().map(str::to_owned).context("this program's path is not UTF-8: move it")
}

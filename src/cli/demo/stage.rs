//! The demo's Postgres, servers and load balancer. Dropping the stage ends them.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use holdover_storage::dev::{DevOptions, DevPostgres};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::setsid;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::ChildStdout;
use tokio_util::task::AbortOnDropHandle;

use super::relay::relay;
use crate::cli::client::Client;
use crate::cli::{keygen, serve, terminal};

const START_LIMIT: Duration = Duration::from_secs(60);
const LOG_LINES: usize = 20;

pub struct Stage {
    pub servers: Vec<Server>,
    _relay: AbortOnDropHandle<()>,
    _postgres: DevPostgres,
    url: String,
    token: String,
    workspace: PathBuf,
}

impl Stage {
    pub async fn set(dir: &Path) -> Result<Self> {
        let dir = dir.canonicalize()?;
        let (config, workspace) = (dir.join("holdover.toml"), dir.join("workspace"));
        // The grace is short so that no Runner lingers if the demo itself is killed.
        let text = format!(
            "lease = '30s'\nreconnect_grace = '40s'\n\
             environments.local.state_dir = 'runners'\n\
             [agents.demo]\nscripted = true\nworkspace = {}\n",
            json!(workspace.to_string_lossy()),
        );
        fs::write(&config, text)?;
        let postgres = DevPostgres::start(&dir.join("postgres"), DevOptions::default()).await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let token = keygen::secret();
        let variables = [
            ("HOLDOVER_DATABASE_URL", postgres.url()),
            ("HOLDOVER_KEY", keygen::secret()),
            ("HOLDOVER_TOKEN", token.clone()),
            ("HOLDOVER_LISTEN", "127.0.0.1:0".into()),
            ("HOLDOVER_PUBLIC_URL", url.clone()),
        ];

        let start = |name| Server::start(name, &config, &variables, &token);
        let (a, b) = tokio::try_join!(start("server A"), start("server B"))?;
        let servers = vec![a, b];
        let addresses = servers.iter().map(|it| it.url.trim_start_matches("http://").parse());
        let relay = tokio::spawn(relay(listener, addresses.collect::<Result<_, _>>()?));
        let _relay = AbortOnDropHandle::new(relay);
        Ok(Self { servers, _relay, _postgres: postgres, url, token, workspace })
    }

    /// A client of the load balancer.
    pub fn client(&self) -> Result<Client> {
        Client::new(&self.url, &self.token)
    }

    pub fn server(&mut self, id: &Value) -> Result<&mut Server> {
        let found = self.servers.iter_mut().find(|server| server.id == *id);
        found.with_context(|| format!("the run's owner is {id}, which is neither server"))
    }

    pub fn open_gate(&self, name: &str) -> Result<()> {
        fs::write(self.workspace.join(name), "").context("cannot write to the agent's workspace")
    }

    pub fn print_logs(&self) {
        self.servers.iter().for_each(Server::print_log);
    }
}

pub struct Server {
    pub name: &'static str,
    pub url: String,
    id: Value,
    process: Child,
    log: PathBuf,
}

impl Server {
    async fn start(
        name: &'static str,
        config: &Path,
        variables: &[(&str, String)],
        token: &str,
    ) -> Result<Self> {
        let log = config.with_file_name(format!("{name}.log"));
        let mut command = Command::new(serve::program()?);
        command.arg("serve").arg("--config").arg(config);
        command.env_clear().envs(variables.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        tie_to_us(&mut command);
        let process = command.spawn().with_context(|| format!("cannot start {name}"))?;
        let mut server = Self { name, url: String::new(), id: Value::Null, process, log };
        let ready = tokio::time::timeout(START_LIMIT, server.identify(token)).await;
        if let Err(error) = ready.map_err(Into::into).flatten() {
            server.print_log();
            return Err(error.context(format!("{name} did not start")));
        }
        Ok(server)
    }

    async fn identify(&mut self, token: &str) -> Result<()> {
        let stdout =
            ChildStdout::from_std(self.process.stdout.take().context("it has no stdout")?)?;
        let line = BufReader::new(stdout).lines().next_line().await?.unwrap_or_default();
        self.url = line.strip_prefix(serve::LISTENING).context("it exited")?.to_owned();
        self.id = Client::new(&self.url, token)?.get(&["readyz"]).send().await?["server"].take();
        Ok(())
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// SIGKILL.
    pub fn kill(&mut self) -> Result<()> {
        self.process.kill().with_context(|| format!("cannot kill {}", self.name))
    }

    fn print_log(&self) {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        for line in log.lines().skip(log.lines().count().saturating_sub(LOG_LINES)) {
            terminal::note(format_args!("{}: {line}", self.name));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.kill().is_ok() {
            let _ = self.process.wait();
        }
    }
}

/// Puts the child out of Ctrl-C's reach, and ends it if the demo is killed.
#[allow(unsafe_code)] // Only `pre_exec` can make these calls in the child.
fn tie_to_us(command: &mut Command) {
    // SAFETY: the closure makes two async-signal-safe system calls and does not allocate.
    unsafe {
        command.pre_exec(|| {
            setsid()?;
            Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
        });
    }
}

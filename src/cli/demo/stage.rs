//! The demo's Postgres, servers and load balancer. Dropping the stage ends them.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use holdover_load::server::ServerProcess;
use holdover_storage::dev::{DevOptions, DevPostgres};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::relay::relay;
use crate::cli::client::Client;
use crate::cli::{keygen, terminal};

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
            ("HOLDOVER_PUBLIC_URL", url.clone()),
        ];

        let start = |name| Server::start(name, &config, &variables, &token);
        let (a, b) = tokio::try_join!(start("server A"), start("server B"))?;
        let servers = vec![a, b];
        let addresses = servers.iter().map(|it| it.process.address);
        let relay = tokio::spawn(relay(listener, addresses.collect()));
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
    pub process: ServerProcess,
    id: Value,
}

impl Server {
    async fn start(
        name: &'static str,
        config: &Path,
        variables: &[(&str, String)],
        token: &str,
    ) -> Result<Self> {
        let process =
            ServerProcess::start(name, config, |serve| _ = serve.envs(variables.iter().cloned()))
                .await?;
        let id =
            Client::new(&process.url(), token)?.get(&["readyz"]).send().await?["server"].take();
        Ok(Self { name, process, id })
    }

    fn print_log(&self) {
        for line in self.process.last_log_lines().lines() {
            terminal::note(format_args!("{}: {line}", self.name));
        }
    }
}

//! Servers on one scratch schema.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::api::Api;
use crate::database::Database;
use crate::orphans::Orphans;
use crate::server::ServerProcess;

/// The limit of every wait. It ends a scenario that is stuck, and is no gate.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Dropping it ends every process that its servers launched. Drop the servers first.
pub struct Cluster<'a> {
    pub database: &'a Database,
    pub schema: String,
    pub api: Api,
    /// The command that starts the built-in Runner. Empty for the real one.
    pub runner: Vec<OsString>,
    started: Cell<usize>,
    _orphans: Orphans,
    dir: TempDir,
}

impl<'a> Cluster<'a> {
    /// `agents` is the part of the servers' configuration that names agents and tools.
    pub fn new(database: &'a Database, agents: &str) -> Result<Self> {
        let dir = TempDir::with_prefix("holdover-load-")?;
        let config = format!("environments.local.state_dir = 'runners'\n{agents}");
        fs::write(dir.path().join("holdover.toml"), config)?;
        Ok(Self {
            database,
            schema: database.scratch_schema(),
            api: Api::new()?,
            runner: Vec::new(),
            started: Cell::new(0),
            _orphans: Orphans::adopt()?,
            dir,
        })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The Runners' disk.
    pub fn runners_dir(&self) -> PathBuf {
        self.dir().join("runners")
    }

    /// It is not in rotation yet.
    pub async fn start_server(&self) -> Result<ServerProcess> {
        self.start_server_with(|_| ()).await
    }

    /// `adjust` may add to its variables, or replace them.
    pub async fn start_server_with(
        &self,
        adjust: impl FnOnce(&mut Command),
    ) -> Result<ServerProcess> {
        self.started.update(|started| started + 1);
        let name = format!("server {}", self.started.get());
        // The URL may leave its password or its certificates to these.
        let inherited = std::env::vars_os().filter(|(name, _)| {
            let name = name.to_string_lossy();
            name.starts_with("PG") || name.starts_with("SSL_") || name == "HOME"
        });
        let prepare = |server: &mut Command| {
            server.arg("--").args(&self.runner).envs(inherited).envs([
                ("HOLDOVER_DATABASE_URL", &self.database.url),
                ("HOLDOVER_SCHEMA", &self.schema),
                ("HOLDOVER_KEY", &self.database.key.to_base64()),
                ("HOLDOVER_TOKEN", &self.api.token),
            ]);
            adjust(server);
        };
        ServerProcess::start(&name, &self.dir().join("holdover.toml"), prepare).await
    }

    pub async fn add_server(&self) -> Result<ServerProcess> {
        self.start_server().await.inspect(|server| self.api.balancer.add(server))
    }
}

/// `what` completes "gave up waiting for".
pub async fn patiently<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(PATIENCE, work).await;
    outcome.with_context(|| format!("gave up waiting for {what}"))?
}

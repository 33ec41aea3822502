//! Servers on one scratch schema, and the way to them.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use holdover_config::MasterKey;
use holdover_storage::RunId;
use parking_lot::Mutex;
use reqwest::{Client, Method, RequestBuilder};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::RwLock;

use crate::database::Database;
use crate::orphans::Orphans;
use crate::server::ServerProcess;

/// The limit of every wait. It ends a scenario that is stuck, and is no gate.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Round robin over the servers in rotation. It only picks an address: relaying the bytes would
/// take the servers' CPU, and three descriptors for each Runner.
#[derive(Clone, Default)]
pub struct Balancer(Arc<Mutex<Vec<SocketAddr>>>);

impl Balancer {
    pub fn add(&self, server: &ServerProcess) {
        self.0.lock().push(server.address);
    }

    pub fn remove(&self, server: &ServerProcess) {
        self.0.lock().retain(|address| *address != server.address);
    }

    pub fn pick(&self) -> Option<SocketAddr> {
        let mut servers = self.0.lock();
        let next = *servers.first()?;
        servers.rotate_left(1);
        Some(next)
    }
}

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
        let api = Api {
            balancer: Balancer::default(),
            unanswered: Arc::default(),
            token: MasterKey::from(rand::random::<[u8; 32]>()).to_base64(),
            // A proxy in the environment must not get the load.
            http: Client::builder().no_proxy().read_timeout(PATIENCE).build()?,
        };
        Ok(Self {
            database,
            schema: database.scratch_schema(),
            api,
            runner: Vec::new(),
            started: Cell::new(0),
            _orphans: Orphans::adopt()?,
            dir,
        })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// It is not in rotation yet.
    pub async fn start_server(&self) -> Result<ServerProcess> {
        self.start_server_with(&[]).await
    }

    /// `more` adds to its variables, or replaces them.
    pub async fn start_server_with(&self, more: &[(&str, String)]) -> Result<ServerProcess> {
        let name = format!("server {}", self.started.replace(self.started.get() + 1) + 1);
        let variables = [
            ("HOLDOVER_DATABASE_URL", self.database.url.clone()),
            ("HOLDOVER_SCHEMA", self.schema.clone()),
            ("HOLDOVER_KEY", self.database.key.to_base64()),
            ("HOLDOVER_TOKEN", self.api.token.clone()),
        ];
        // The URL may leave its password or its certificates to these.
        let inherited: Vec<_> = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .filter(|(name, _)| {
                name.starts_with("PG") || name.starts_with("SSL_") || name == "HOME"
            })
            .collect();
        let inherited = inherited.iter().map(|(name, value)| (name.as_str(), value.clone()));
        let variables: Vec<_> = inherited.chain(variables).chain(more.iter().cloned()).collect();
        let config = self.dir().join("holdover.toml");
        ServerProcess::start(&name, &config, &variables, &self.runner).await
    }

    pub async fn add_server(&self) -> Result<ServerProcess> {
        self.start_server().await.inspect(|server| self.api.balancer.add(server))
    }
}

/// The HTTP API, as the operator, through the balancer.
#[derive(Clone)]
pub struct Api {
    pub balancer: Balancer,
    pub token: String,
    http: Client,
    /// Held shared by each request until its reply begins.
    unanswered: Arc<RwLock<()>>,
}

impl Api {
    /// The same, for one server only.
    pub fn of(&self, server: &ServerProcess) -> Self {
        let balancer = Balancer::default();
        balancer.add(server);
        Self { balancer, ..self.clone() }
    }

    /// Takes a server out of rotation, and waits for the requests that are on their way. A server
    /// that exits closes connections whose requests it has not begun to read.
    pub async fn retire(&self, server: &ServerProcess) {
        self.balancer.remove(server);
        drop(self.unanswered.write().await);
    }

    /// A null `body` is none.
    pub fn request(&self, method: Method, path: &str, body: &Value) -> Result<RequestBuilder> {
        let server = self.balancer.pick().context("no server is in rotation")?;
        let request =
            self.http.request(method, format!("http://{server}{path}")).bearer_auth(&self.token);
        Ok(if body.is_null() { request } else { request.json(body) })
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<reqwest::Response> {
        let _unanswered = self.unanswered.read().await;
        let response = self.request(method.clone(), path, body)?.send().await?;
        if !response.status().is_success() {
            bail!("{method} {path}: {}: {}", response.status(), response.text().await?);
        }
        Ok(response)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(self.send(Method::GET, path, &Value::Null).await?.json().await?)
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        Ok(self.send(Method::POST, path, body).await?.json().await?)
    }

    pub async fn start_run(&self, request: &Value) -> Result<RunId> {
        Ok(RunId::deserialize(&self.post("/v1/runs", request).await?["id"])?)
    }
}

/// `what` completes "gave up waiting for".
pub async fn patiently<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(PATIENCE, work).await;
    outcome.with_context(|| format!("gave up waiting for {what}"))?
}

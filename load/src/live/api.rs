//! The way to the servers' HTTP API.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use holdover_config::MasterKey;
use holdover_storage::RunId;
use parking_lot::Mutex;
use reqwest::{Client, Method, RequestBuilder};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::RwLock;

use super::cluster::PATIENCE;
use crate::server::ServerProcess;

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
    /// With a new token for the operator, and no server yet.
    pub fn new() -> Result<Self> {
        Ok(Self {
            balancer: Balancer::default(),
            unanswered: Arc::default(),
            token: MasterKey::from(rand::random::<[u8; 32]>()).to_base64(),
            // A proxy in the environment must not get the load.
            http: Client::builder().no_proxy().read_timeout(PATIENCE).build()?,
        })
    }

    /// The same, as somebody else.
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    /// The same, for one server only.
    pub fn of(&self, server: &ServerProcess) -> Self {
        let balancer = Balancer::default();
        balancer.add(server);
        Self { balancer, ..self.clone() }
    }

    /// Takes a server out of rotation, and waits for the requests that are on their way. A server
    /// that exits resets the connections that it has not accepted yet.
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

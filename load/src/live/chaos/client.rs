//! Requests to servers that may be frozen, cut off or dead.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use tokio::time::sleep;

use super::breach::{Breach, Findings};
use crate::live::api::Api;

/// A frozen server may still carry out a request that has been given up.
const REPLY_PATIENCE: Duration = Duration::from_millis(1500);
const RETRY_PAUSE: Duration = Duration::from_millis(125);

pub struct Request {
    method: Method,
    path: String,
    body: Value,
    idempotency_key: Option<String>,
}

impl Request {
    pub fn get(path: impl Into<String>) -> Self {
        Self { method: Method::GET, path: path.into(), body: Value::Null, idempotency_key: None }
    }

    pub fn post(path: impl Into<String>, body: Value) -> Self {
        Self { method: Method::POST, body, ..Self::get(path) }
    }

    pub fn delete(path: impl Into<String>) -> Self {
        Self { method: Method::DELETE, ..Self::get(path) }
    }

    pub fn with_idempotency_key(self, key: &str) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}

pub struct Reply {
    pub status: StatusCode,
    /// Null unless it is JSON.
    pub body: Value,
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.status, self.body)
    }
}

pub struct Client<'a> {
    pub api: Api,
    pub findings: &'a Findings,
}

impl<'a> Client<'a> {
    pub fn new(api: Api, findings: &'a Findings) -> Self {
        Self { api, findings }
    }

    /// Sends it until it is answered, and fails unless that is a success.
    pub async fn obtain(&self, request: &Request) -> Result<Value> {
        let reply = self.insist(request).await;
        ensure!(reply.status.is_success(), "{request}: {reply}");
        Ok(reply.body)
    }

    /// The same for a request whose repeat is answered with `if_repeated`.
    pub async fn carry_out(&self, request: &Request, if_repeated: StatusCode) -> Result<()> {
        let reply = self.insist(request).await;
        ensure!(reply.status.is_success() || reply.status == if_repeated, "{request}: {reply}");
        Ok(())
    }

    /// Sends it to one server after another until it is answered.
    pub async fn insist(&self, request: &Request) -> Reply {
        loop {
            match self.try_once(request).await {
                Some(reply) => return reply,
                None => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// `None` if nobody can tell whether it took effect.
    pub async fn try_once(&self, request: &Request) -> Option<Reply> {
        let Request { method, path, body, idempotency_key } = request;
        let mut http = self.api.request(method.clone(), path, body).ok()?.timeout(REPLY_PATIENCE);
        if let Some(key) = idempotency_key {
            http = http.header("idempotency-key", key);
        }
        let response = http.send().await.ok()?;
        let status = response.status();
        let body = serde_json::from_slice(&response.bytes().await.ok()?).unwrap_or_default();
        let reply = Reply { status, body };
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            self.findings.breach(Breach::ServerFailures, format_args!("{request}: {reply}"));
        }
        // A server that thaws may find that it has waited too long for the request.
        let unanswered = status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT;
        (!unanswered).then_some(reply)
    }
}

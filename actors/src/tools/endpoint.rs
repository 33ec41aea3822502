//! The HTTP side of a tool call, and what each kind of reply proves.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use holdover_config::{Effect, Tool};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use sha2::Sha256;
use url::Url;

use super::{MAX_CONTENT_BYTES, ToolOutcome};
use crate::http::Clients;

/// Indented JSON can be well over the limit and still fit once it is compact.
const MAX_BODY_BYTES: usize = 8 * MAX_CONTENT_BYTES;
const MAX_ERROR_BYTES: usize = 4096;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Request {
    pub tool: Tool,
    pub key: String,
    pub body: String,
}

#[derive(Debug)]
pub(super) enum Reply {
    Definite(ToolOutcome),
    /// It had no effect.
    Refused,
    Unknown,
}

#[derive(Debug)]
pub(super) enum Finding {
    Happened(ToolOutcome),
    Voided,
    Nothing,
}

impl Request {
    pub async fn call(&self, clients: &Clients) -> Reply {
        let response = match self.post(clients, &self.tool.url, self.tool.timeout).await {
            Ok(response) => response,
            Err(error) if error.is_connect() || error.is_builder() => return Reply::Refused,
            Err(_) => return Reply::Unknown,
        };
        let status = response.status();
        let in_progress = status == StatusCode::CONFLICT && self.tool.effect == Effect::Idempotent;
        if status == StatusCode::TOO_MANY_REQUESTS {
            return Reply::Refused;
        } else if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT || in_progress {
            return Reply::Unknown;
        }
        match (status.is_success(), read(response).await) {
            (true, Ok(Some(body))) => Reply::Definite(ToolOutcome::success(result(&body))),
            (true, Ok(None)) => Reply::Definite(ToolOutcome::too_large()),
            (true, Err(_)) => Reply::Unknown,
            (false, body) => {
                let body = body.ok().flatten().unwrap_or_default();
                let body = String::from_utf8_lossy(&body[..body.len().min(MAX_ERROR_BYTES)]);
                Reply::Definite(ToolOutcome::error(format!("The tool answered {status}: {body}")))
            }
        }
    }

    /// A 404 proves nothing, since any proxy can give one. The endpoint has to say so itself.
    pub async fn look_up(&self, clients: &Clients) -> Finding {
        #[derive(Deserialize)]
        struct Receipt {
            found: bool,
            #[serde(default)]
            voided: bool,
            #[serde(default)]
            result: Value,
        }
        let receipt = async {
            let url = self.tool.receipt_url.as_ref()?;
            let response = self.post(clients, url, LOOKUP_TIMEOUT).await.ok()?;
            let body = read(response.error_for_status().ok()?).await.ok()??;
            serde_json::from_slice(&body).ok()
        };
        match receipt.await {
            Some(Receipt { found: true, result, .. }) => {
                Finding::Happened(ToolOutcome::success(result))
            }
            Some(Receipt { voided: true, .. }) => Finding::Voided,
            _ => Finding::Nothing,
        }
    }

    async fn post(
        &self,
        clients: &Clients,
        url: &Url,
        timeout: Duration,
    ) -> reqwest::Result<Response> {
        let client =
            if self.tool.effect == Effect::Once { &clients.unpooled } else { &clients.pooled };
        let mut request = client
            .post(url.clone())
            .timeout(timeout)
            .header("content-type", "application/json")
            .header("idempotency-key", &self.key);
        if let Some(secret) = self.tool.signing_key() {
            let timestamp = jiff::Timestamp::now().as_second();
            request = request
                .header("webhook-id", &self.key)
                .header("webhook-timestamp", timestamp)
                .header("webhook-signature", signature(&secret, &self.key, timestamp, &self.body));
        }
        request.body(self.body.clone()).send().await
    }
}

/// As Standard Webhooks describes it.
fn signature(secret: &[u8], id: &str, timestamp: i64, body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes any key");
    let mac = mac.chain_update(format!("{id}.{timestamp}.")).chain_update(body);
    format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
}

/// `None` if the body is over the limit.
async fn read(mut response: Response) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > MAX_BODY_BYTES {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

fn result(body: &[u8]) -> Value {
    let text = String::from_utf8_lossy(body);
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Value::Null,
        json => serde_json::from_str(json).unwrap_or_else(|_| text.as_ref().into()),
    }
}

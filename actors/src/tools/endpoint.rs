//! The HTTP side of a tool call, and what each kind of reply proves.

use std::time::Duration;

use holdover_config::{Effect, Endpoint, SigningSecret, Tool};
use holdover_protocol::json::{least_bytes, well_formed};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{MAX_RESULT_BYTES, ToolOutcome, function};
use crate::application::Call;
use crate::controller::Node;
use crate::signing;

/// Indented JSON can be well over the limit and still fit once it is compact.
const MAX_BODY_BYTES: usize = 4 * MAX_RESULT_BYTES;
pub(super) const MAX_ERROR_BYTES: usize = 4096;
pub(super) const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Request {
    pub tool: Tool,
    pub call: Call,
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
    pub async fn call(&self, node: &Node) -> Reply {
        let Endpoint::Http { url, secret, .. } = &self.tool.endpoint else {
            return function::call(&node.application, self).await;
        };
        let response = match self.post(node, url, secret.as_ref(), self.tool.timeout).await {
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
            (true, Ok(Some(body))) => Reply::Definite(ToolOutcome::success(result(body))),
            (true, Ok(None)) => Reply::Definite(ToolOutcome::too_large(MAX_RESULT_BYTES)),
            (true, Err(_)) => Reply::Unknown,
            (false, body) => {
                let body = body.ok().flatten().unwrap_or_default();
                let body = String::from_utf8_lossy(&body[..body.len().min(MAX_ERROR_BYTES)]);
                Reply::Definite(ToolOutcome::error(format!("The tool answered {status}: {body}")))
            }
        }
    }

    /// A 404 proves nothing, since any proxy can give one. The endpoint has to say so itself.
    pub async fn look_up(&self, node: &Node) -> Finding {
        #[derive(Deserialize)]
        struct Receipt {
            found: bool,
            #[serde(default)]
            voided: bool,
            #[serde(default)]
            result: Value,
        }
        let Endpoint::Http { receipt_url, secret, .. } = &self.tool.endpoint else {
            return function::look_up(&node.application, self).await;
        };
        let receipt = async {
            let url = receipt_url.as_ref()?;
            let response = self.post(node, url, secret.as_ref(), LOOKUP_TIMEOUT).await.ok()?;
            let body = read(response.error_for_status().ok()?).await.ok()??;
            serde_json::from_str(&well_formed(body)).ok()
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
        node: &Node,
        url: &Url,
        secret: Option<&SigningSecret>,
        timeout: Duration,
    ) -> reqwest::Result<Response> {
        let (clients, key) = (&node.clients, &self.call.key);
        let client =
            if self.tool.effect == Effect::Once { &clients.unpooled } else { &clients.pooled };
        let request = client.post(url.clone()).timeout(timeout).header("idempotency-key", key);
        signing::with_body(request, key, json!(self.call).to_string(), secret).send().await
    }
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
    Ok(Some(body).filter(|body| least_bytes(body) <= MAX_RESULT_BYTES))
}

fn result(body: Vec<u8>) -> Value {
    match well_formed(body.clone()).trim_start_matches('\u{feff}').trim() {
        "" => Value::Null,
        json => {
            serde_json::from_str(json).unwrap_or_else(|_| String::from_utf8_lossy(&body).into())
        }
    }
}

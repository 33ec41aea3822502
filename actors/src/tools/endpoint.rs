//! A tool that is an HTTP endpoint, and what each kind of reply proves.

use std::time::Duration;

use holdover_config::{Effect, SigningSecret};
use holdover_protocol::JsonText;
use holdover_protocol::json::{least_bytes, well_formed};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::request::{Finding, LOOKUP_TIMEOUT, MAX_ERROR_BYTES, Reply};
use super::{MAX_RESULT_BYTES, ToolOutcome};
use crate::http::{Clients, read_at_most};
use crate::signing;

/// Indented JSON can be well over the limit and still fit once it is compact.
const MAX_BODY_BYTES: usize = 4 * MAX_RESULT_BYTES;

pub(super) struct HttpCall {
    pub url: Url,
    pub receipt_url: Option<Url>,
    pub secret: Option<SigningSecret>,
    pub effect: Effect,
    pub timeout: Duration,
    /// The `Idempotency-Key`.
    pub key: String,
    pub body: JsonText,
}

impl HttpCall {
    pub async fn send(&self, clients: &Clients) -> Reply {
        let response = match self.post(clients, &self.url, self.timeout).await {
            Ok(response) => response,
            Err(error) if error.is_connect() || error.is_builder() => return Reply::Refused,
            Err(_) => return Reply::Unknown,
        };
        let status = response.status();
        let in_progress = status == StatusCode::CONFLICT && self.effect == Effect::Idempotent;
        if status == StatusCode::TOO_MANY_REQUESTS {
            return Reply::Refused;
        } else if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT || in_progress {
            return Reply::Unknown;
        }
        match (status.is_success(), read_at_most(response, MAX_BODY_BYTES).await) {
            (true, Ok(Some(body))) if least_bytes(&body) <= MAX_RESULT_BYTES => {
                Reply::Definite(ToolOutcome::success(result(body)))
            }
            (true, Ok(_)) => Reply::Definite(ToolOutcome::too_large(MAX_RESULT_BYTES)),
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
            result: Option<JsonText>,
        }
        let receipt = async {
            let url = self.receipt_url.as_ref()?;
            let response = self.post(clients, url, LOOKUP_TIMEOUT).await.ok()?;
            let body =
                read_at_most(response.error_for_status().ok()?, MAX_BODY_BYTES).await.ok()??;
            serde_json::from_str(&well_formed(body)).ok()
        };
        match receipt.await {
            Some(Receipt { found: true, result, .. }) => {
                Finding::Happened(ToolOutcome::success(result.unwrap_or(Value::Null.into())))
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
        let client = if self.effect == Effect::Once { &clients.unpooled } else { &clients.pooled };
        let request =
            client.post(url.clone()).timeout(timeout).header("idempotency-key", &self.key);
        signing::with_body(request, &self.key, self.body.to_string(), self.secret.as_ref())
            .send()
            .await
    }
}

/// A body that is not JSON is a string, and an empty one is null.
fn result(body: Vec<u8>) -> JsonText {
    match well_formed(body.clone()).trim_start_matches('\u{feff}').trim() {
        "" => Value::Null.into(),
        json => serde_json::from_str(json)
            .unwrap_or_else(|_| JsonText::of(&String::from_utf8_lossy(&body))),
    }
}

//! Requests that are tried until a server answers, and take effect once all the same.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use holdover_config::duration;
use reqwest::header::HeaderValue;
use serde_json::Value;
use uuid::Uuid;

use super::Api;
use crate::cli::retry::Retry;

#[derive(Args)]
pub struct Once {
    /// With the same key, the command takes effect once however often it is repeated
    #[arg(long, value_name = "KEY", value_parser = header_text)]
    idempotency_key: Option<String>,
    /// How long to keep trying when no server takes the request
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration::parse)]
    retry_for: Duration,
}

impl Once {
    /// Every attempt carries the same `Idempotency-Key`.
    pub async fn post(self, api: &Api, path: &[&str], body: &Value) -> Result<Value> {
        let key = self.idempotency_key.unwrap_or_else(|| Uuid::new_v4().to_string());
        let (mut retry, mut in_doubt) = (Retry::within(self.retry_for), false);
        loop {
            let request = api.client.post(path).header("Idempotency-Key", &key).body(body);
            let error = match request.send().await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            in_doubt |= error.may_have_acted();
            match retry.after(error).await {
                Ok(()) => {}
                // Not the exit status for "try later", since a plain repeat could act twice.
                Err(error) if in_doubt => bail!(
                    "{error}. It may have taken effect: repeat this with --idempotency-key {key}"
                ),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn header_text(text: &str) -> Result<String, &'static str> {
    let fits = HeaderValue::from_str(text).is_ok_and(|value| value.to_str().is_ok());
    fits.then(|| text.to_owned()).ok_or("use only printable ASCII")
}

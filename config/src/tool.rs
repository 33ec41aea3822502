use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::error::Invalid;
use crate::value::{Context, Secret, Source};

/// What calling a tool twice would do, and so what may be done when a call's outcome is unknown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// Changes nothing.
    Read,
    /// Has one effect for each idempotency key.
    Idempotent,
    /// Must not be repeated.
    #[default]
    Once,
}

/// A tool that the server calls over HTTP for an agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub url: Url,
    pub description: String,
    pub input_schema: Value,
    pub effect: Effect,
    pub approval: bool,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// Where to ask what became of a `once` call.
    pub receipt_url: Option<Url>,
    /// A Standard Webhooks secret.
    pub secret: Option<Secret>,
}

impl Tool {
    /// The key that signs requests, if the tool has a valid secret.
    pub fn signing_key(&self) -> Option<Vec<u8>> {
        let secret = self.secret.as_ref()?.expose().trim();
        let key = STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok()?;
        (key.len() >= 24).then_some(key)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolTable {
    url: Url,
    description: Option<String>,
    input_schema: Option<Value>,
    #[serde(default)]
    effect: Effect,
    #[serde(default)]
    approval: bool,
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
    receipt_url: Option<Url>,
    secret: Option<Source>,
}

impl ToolTable {
    pub fn resolve(self, name: &str, context: Context) -> Result<Tool, Invalid> {
        let secret = self.secret.map(|secret| secret.resolve(context)).transpose();
        let tool = Tool {
            url: self.url,
            description: self.description.unwrap_or_else(|| name.to_owned()),
            input_schema: self.input_schema.unwrap_or_else(|| json!({ "type": "object" })),
            effect: self.effect,
            approval: self.approval,
            timeout: self.timeout.unwrap_or(Duration::from_secs(30)),
            receipt_url: self.receipt_url,
            secret: secret.map_err(|problem| Invalid::new("secret", problem))?,
        };
        const NOT_HTTP: &str = "must begin with http:// or https://";
        let is_http = |url: &Url| matches!(url.scheme(), "http" | "https");
        Invalid::unless(is_http(&tool.url), "url", NOT_HTTP)?;
        Invalid::unless(tool.receipt_url.iter().all(is_http), "receipt_url", NOT_HTTP)?;
        Invalid::unless(
            tool.receipt_url.is_none() || tool.effect == Effect::Once,
            "receipt_url",
            "is only for effect = \"once\"; other tools are simply called again",
        )?;
        Invalid::unless(
            (Duration::from_millis(1)..=Duration::from_secs(86_400)).contains(&tool.timeout),
            "timeout",
            "must be between 1ms and 24h",
        )?;
        Invalid::unless(
            tool.secret.is_none() || tool.signing_key().is_some(),
            "secret",
            "must be whsec_ and then at least 24 bytes in base64; `holdover keygen --webhook` makes one",
        )?;
        Invalid::unless(tool.input_schema.is_object(), "input_schema", "must be a table")?;
        jsonschema::validator_for(&tool.input_schema)
            .map_err(|error| Invalid::new("input_schema", error))?;
        Ok(tool)
    }
}

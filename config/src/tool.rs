//! A tool: the file's `[tools.NAME]` table, and what it resolves to.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::SigningSecret;
use crate::error::Invalid;
use crate::urls::check_http;
use crate::value::{Context, Source};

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

/// A tool that the server calls for an agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub endpoint: Endpoint,
    pub description: String,
    pub input_schema: Value,
    pub effect: Effect,
    pub approval: bool,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Endpoint {
    Http {
        url: Url,
        /// Where to ask what became of a `once` call.
        receipt_url: Option<Url>,
        secret: Option<SigningSecret>,
    },
    /// A function of the program that embeds Holdover, which has it under the tool's name.
    Function { has_lookup: bool },
}

impl Tool {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

    /// Whether it can be asked what became of a call.
    pub fn has_lookup(&self) -> bool {
        match &self.endpoint {
            Endpoint::Http { receipt_url, .. } => receipt_url.is_some(),
            Endpoint::Function { has_lookup } => *has_lookup,
        }
    }

    pub(crate) fn check(&self, name: &str) -> Result<(), Invalid> {
        Invalid::unless(
            is_tool_name(name),
            "",
            "a tool's name has 1 to 64 letters, digits, _ or -, begins with a letter, \
             and does not begin with paperclip_",
        )?;
        Invalid::unless(
            !self.has_lookup() || self.effect == Effect::Once,
            if matches!(self.endpoint, Endpoint::Http { .. }) { "receipt_url" } else { "lookup" },
            "is only for effect = \"once\"; other tools are simply called again",
        )?;
        Invalid::unless(
            (Duration::from_millis(1)..=Duration::from_secs(86_400)).contains(&self.timeout),
            "timeout",
            "must be between 1ms and 24h",
        )?;
        Invalid::unless(self.input_schema.is_object(), "input_schema", "must be a table")?;
        jsonschema::validator_for(&self.input_schema)
            .map_err(|error| Invalid::new("input_schema", error))?;
        Ok(())
    }
}

/// What model providers accept as a function's name.
fn is_tool_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
        && !name.starts_with("paperclip_")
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
    #[serde(default, with = "crate::duration")]
    timeout: Option<Duration>,
    receipt_url: Option<Url>,
    secret: Option<Source>,
}

impl ToolTable {
    pub fn resolve(self, name: &str, context: Context) -> Result<Tool, Invalid> {
        let Self { url, receipt_url, .. } = self;
        check_http("url", &url)?;
        receipt_url.iter().try_for_each(|url| check_http("receipt_url", url))?;
        let secret = self.secret.map(|secret| SigningSecret::resolve(secret, context));
        let tool = Tool {
            endpoint: Endpoint::Http { url, receipt_url, secret: secret.transpose()? },
            description: self.description.unwrap_or_else(|| name.to_owned()),
            input_schema: self.input_schema.unwrap_or_else(|| json!({ "type": "object" })),
            effect: self.effect,
            approval: self.approval,
            timeout: self.timeout.unwrap_or(Tool::DEFAULT_TIMEOUT),
        };
        tool.check(name).map(|()| tool)
    }
}

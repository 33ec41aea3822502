//! Arguments that several commands take.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use holdover_config::{Budget, Name, duration, text};
use serde::Serialize;
use serde_json::Value;
use uuid::Uuid;

use super::Api;
use crate::cli::input;

/// More than any server accepts, so that the server's own limit is the one reported.
const MAX_STDIN_BYTES: u64 = 4 << 20;

#[derive(Args)]
pub struct RunId {
    /// The run's id
    #[arg(value_parser = id)]
    pub run: String,
}

impl RunId {
    pub fn path<'a>(&'a self, part: &[&'a str]) -> Vec<&'a str> {
        [&["v1", "runs", &self.run], part].concat()
    }

    pub async fn get(&self, api: &Api, part: &[&str]) -> Result<Value> {
        Ok(api.client.get(&self.path(part)).send().await?)
    }
}

#[derive(Args, Default, PartialEq, Serialize)]
pub struct RunFilter {
    /// Only this company's runs
    #[arg(long)]
    pub company: Option<String>,
    /// Only this agent's runs
    #[arg(long)]
    pub agent: Option<String>,
    /// Only this task's runs
    #[arg(long)]
    pub task: Option<String>,
    /// Only runs with this status, such as running, held or unfinished
    #[arg(long)]
    pub status: Option<String>,
}

#[derive(Args)]
pub struct Limits {
    /// The most tokens, input and output together
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// The most US dollars, where the provider reports a cost
    #[arg(long, value_name = "USD", value_parser = dollars)]
    max_cost_usd: Option<f64>,
    /// The longest that a run's turn may take, such as 10m
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    max_duration: Option<Duration>,
    /// The most tool calls in a run
    #[arg(long, value_name = "N")]
    max_tool_calls: Option<u64>,
}

impl Limits {
    /// `base`, with each limit that was given in place of its own.
    pub fn over(&self, base: Budget) -> Budget {
        Budget {
            max_tokens: self.max_tokens.or(base.max_tokens),
            max_cost_usd: self.max_cost_usd.or(base.max_cost_usd),
            max_duration: self.max_duration.or(base.max_duration),
            max_tool_calls: self.max_tool_calls.or(base.max_tool_calls),
        }
    }
}

/// JSON would send NaN as null, which is no limit at all.
fn dollars(text: &str) -> Result<f64> {
    let max_cost_usd = text.parse()?;
    let budget = Budget { max_cost_usd: Some(max_cost_usd), ..Budget::default() };
    budget.validate().map_err(anyhow::Error::msg)?;
    Ok(max_cost_usd)
}

pub fn id(text: &str) -> Result<String, &'static str> {
    let id = Uuid::try_parse(text.trim());
    id.map(|id| id.to_string()).map_err(|_| "give the whole id, as the lists print it")
}

/// A name that goes into a URL's path, where `.`, `..` or nothing would lead to another route.
pub fn path_name(text: &str) -> Result<String> {
    ensure!(!matches!(text, "." | ".."), "this name cannot be put in a URL");
    Ok(text.parse::<Name>()?.to_string())
}

pub fn json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
}

/// The argument, or all of stdin if it is `-`.
pub fn text_or_stdin(argument: String) -> Result<String> {
    if argument == "-" { stdin_text("the text") } else { Ok(argument) }
}

pub fn stdin_text(what: &str) -> Result<String> {
    let bytes = input::stdin(what, MAX_STDIN_BYTES)?;
    Ok(text::decode(&bytes).with_context(|| format!("cannot read {what} from stdin"))?.into_owned())
}

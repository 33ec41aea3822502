//! Pauses and budgets.

use anyhow::{Context, Result};
use clap::Args;
use holdover_config::Budget;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::arguments::Limits;
use super::{Action, Api};
use crate::cli::Exit;
use crate::cli::output::{self, Column, relative, text};

const PAUSES: &[&str] = &["v1", "admin", "pauses"];

#[derive(Args, Serialize)]
#[group(required = true)]
struct Scope {
    /// A company; with --agent, only its use of that agent
    #[arg(long)]
    company: Option<String>,
    /// An agent
    #[arg(long)]
    agent: Option<String>,
}

#[derive(Args)]
pub struct Pause {
    #[command(flatten)]
    scope: Scope,
    /// Why, for the record
    #[arg(long)]
    reason: Option<String>,
}

impl Action for Pause {
    async fn run(self, api: &Api) -> Result<Exit> {
        let mut body = json!(self.scope);
        body["reason"] = json!(self.reason);
        let reply = api.client.post(PAUSES).body(&body).send().await?;
        api.confirm(&reply, "Paused: no turn starts and no tool is called until `holdover resume`.")
    }
}

#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    scope: Scope,
}

impl Action for Resume {
    async fn run(self, api: &Api) -> Result<Exit> {
        let reply = api.client.request(Method::DELETE, PAUSES).query(&self.scope).send().await?;
        api.confirm(&reply, "Resumed.")
    }
}

#[derive(Args)]
pub struct Pauses {}

impl Action for Pauses {
    async fn run(self, api: &Api) -> Result<Exit> {
        const COLUMNS: &[Column] = &[
            ("COMPANY", |pause| text(&pause["company"])),
            ("AGENT", |pause| text(&pause["agent"])),
            ("SINCE", |pause| relative(&pause["since"])),
            ("REASON", |pause| text(&pause["reason"])),
        ];
        api.list(&api.client.get(PAUSES).send().await?, "pauses", COLUMNS)
    }
}

#[derive(Args)]
#[command(after_help = "Tokens and cost count over all the company's runs. \
                        A limit that is not given stays as it is.")]
pub struct CompanyBudget {
    /// The company's name
    company: String,
    #[command(flatten)]
    limits: Limits,
    /// Remove every limit but those given here
    #[arg(long)]
    clear: bool,
}

impl Action for CompanyBudget {
    async fn run(self, api: &Api) -> Result<Exit> {
        const FIELDS: &[Column] = &[
            ("Company", |it| text(&it["company"])),
            ("Tokens", |it| spent(it, "tokens", "max_tokens")),
            ("Cost in USD", |it| spent(it, "cost_usd", "max_cost_usd")),
            ("Duration of a run", |it| limit(it, "max_duration")),
            ("Tool calls in a run", |it| limit(it, "max_tool_calls")),
            ("Runs with incomplete usage", |it| text(&it["spent"]["runs_with_incomplete_usage"])),
        ];
        let path = ["v1", "admin", "companies", &self.company];
        let mut company = api.client.get(&path).send().await?;
        let current = Option::<Budget>::deserialize(&company["budget"])
            .context("cannot read the company's budget")?
            .unwrap_or_default();
        let wanted = self.limits.over(if self.clear { Budget::default() } else { current });
        if wanted != current {
            let request = api.client.request(Method::PUT, &[&path[..], &["budget"]].concat());
            company = request.body(&json!(wanted)).send().await?;
        }
        api.show(&company, || output::fields(&company, FIELDS))
    }
}

fn spent(company: &Value, spent: &str, most: &str) -> String {
    format!("{} spent, {}", text(&company["spent"][spent]), limit(company, most))
}

fn limit(company: &Value, key: &str) -> String {
    match &company["budget"][key] {
        Value::Null => "no limit".into(),
        most => format!("at most {}", text(most)),
    }
}

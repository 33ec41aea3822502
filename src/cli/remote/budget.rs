//! A company's budget.

use anyhow::{Context, Result};
use clap::Args;
use holdover_config::Budget;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::{self, Limits};
use super::{Action, Api};
use crate::cli::Exit;
use crate::cli::output::{self, Column, text};

#[derive(Args)]
#[command(after_help = "Tokens and cost count over all the company's runs. \
                        A limit that is not given stays as it is.")]
pub struct CompanyBudget {
    /// The company's name
    #[arg(value_parser = arguments::path_name)]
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

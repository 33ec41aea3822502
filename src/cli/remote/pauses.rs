//! Pausing companies and agents.

use anyhow::Result;
use clap::Args;
use reqwest::Method;
use serde::Serialize;
use serde_json::json;

use super::{Action, Api};
use crate::cli::Exit;
use crate::cli::output::{Column, relative, text};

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

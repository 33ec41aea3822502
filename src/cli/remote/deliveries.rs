//! Webhooks that have not been delivered yet.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Value, json};

use super::list::Paging;
use super::{Action, Api};
use crate::cli::Exit;
use crate::cli::output::{Column, brief, relative, text};

const DELIVERIES: &[&str] = &["v1", "admin", "deliveries"];

const COLUMNS: &[Column] = &[
    ("RUN", |delivery| text(&delivery["run"])),
    ("WEBHOOK", |delivery| text(&delivery["webhook"])),
    ("ATTEMPTS", |delivery| text(&delivery["attempts"])),
    ("NEXT ATTEMPT", |delivery| match &delivery["next_attempt_at"] {
        Value::Null => "given up".into(),
        time => relative(time),
    }),
    ("LAST ERROR", |delivery| brief(&delivery["last_error"])),
];

#[derive(Args)]
pub struct Deliveries {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Only this webhook's
    #[arg(long, global = true)]
    webhook: Option<String>,
    #[command(flatten)]
    paging: Paging,
}

#[derive(Subcommand)]
enum Verb {
    /// Try them again now, also those that were given up
    Retry,
    /// Drop those of --webhook for good
    Discard,
}

impl Action for Deliveries {
    async fn run(self, api: &Api) -> Result<Exit> {
        let (request, done) = match self.verb {
            None => {
                let filter = [("webhook", self.webhook)];
                let reply = self.paging.fetch(api, DELIVERIES, &filter, "deliveries").await?;
                return api.list(&reply, "deliveries", COLUMNS);
            }
            Some(Verb::Retry) => {
                let request = api.client.post(&[DELIVERIES, &["retry"]].concat());
                (request.body(&json!({ "webhook": self.webhook })), "to be tried again")
            }
            Some(Verb::Discard) => {
                let webhook = self.webhook.context("say whose to discard, with --webhook")?;
                let request = api.client.request(Method::DELETE, DELIVERIES);
                (request.query(&[("webhook", webhook)]), "discarded")
            }
        };
        let reply = request.send().await?;
        api.confirm(&reply, format!("Deliveries {done}: {}.", reply["deliveries"]))
    }
}

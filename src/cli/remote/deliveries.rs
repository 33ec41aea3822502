//! Webhooks that have not been delivered yet.

use anyhow::Result;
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
#[command(args_conflicts_with_subcommands = true)]
pub struct Deliveries {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Only this webhook's
    #[arg(long)]
    webhook: Option<String>,
    #[command(flatten)]
    paging: Paging,
}

#[derive(Subcommand)]
enum Verb {
    /// Try them again now, also those that were given up
    Retry {
        /// Only this webhook's
        webhook: Option<String>,
    },
    /// Drop a webhook's deliveries for good
    Discard {
        /// The webhook's name
        webhook: String,
    },
}

impl Action for Deliveries {
    async fn run(self, api: &Api) -> Result<Exit> {
        let (request, done) = match self.verb {
            None => {
                let filter = [("webhook", self.webhook)];
                let reply = self.paging.fetch(api, DELIVERIES, &filter, "deliveries").await?;
                return api.list(&reply, "deliveries", COLUMNS);
            }
            Some(Verb::Retry { webhook }) => {
                let request = api.client.post(&[DELIVERIES, &["retry"]].concat());
                (request.body(&json!({ "webhook": webhook })), "to be tried again")
            }
            Some(Verb::Discard { webhook }) => {
                let request = api.client.request(Method::DELETE, DELIVERIES);
                (request.query(&[("webhook", webhook)]), "discarded")
            }
        };
        let reply = request.send().await?;
        api.confirm(&reply, format!("Deliveries {done}: {}.", reply["deliveries"]))
    }
}

//! Company tokens and view tokens.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use holdover_config::duration;
use reqwest::Method;
use serde_json::json;

use super::arguments::RunId;
use super::list::Paging;
use super::{Action, Api, arguments};
use crate::cli::output::{Column, relative, text};
use crate::cli::{Exit, terminal};

const TOKENS: &[&str] = &["v1", "admin", "tokens"];

const COLUMNS: &[Column] = &[
    ("ID", |token| text(&token["id"])),
    ("COMPANY", |token| text(&token["company"])),
    ("ACCESS", |token| text(&token["access"])),
    ("NAME", |token| text(&token["name"])),
    ("CREATED", |token| relative(&token["created_at"])),
    ("REVOKED", |token| relative(&token["revoked_at"])),
];

#[derive(Args)]
pub struct Token {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Print a new token, which sees only one company
    Create {
        /// The company's name
        company: String,
        /// Let it look, but not act
        #[arg(long)]
        read_only: bool,
        /// What it is for
        #[arg(long)]
        name: Option<String>,
    },
    /// Print a short-lived token, with which a page can follow one run
    View {
        #[command(flatten)]
        id: RunId,
        /// How long it lasts, such as 10m [default: the server's]
        #[arg(long, value_name = "TIME", value_parser = duration::parse)]
        ttl: Option<Duration>,
    },
    /// List company tokens
    List {
        /// Only this company's
        #[arg(long)]
        company: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Revoke a token on every server
    Revoke {
        /// The token's id, from `holdover token list`
        // Checked later: clap's error would quote a token that was given here by mistake.
        id: String,
    },
}

impl Action for Token {
    async fn run(self, api: &Api) -> Result<Exit> {
        match self.verb {
            Verb::Create { company, read_only, name } => {
                let access = if read_only { "read" } else { "write" };
                let body = json!({ "company": company, "access": access, "name": name });
                let token = api.client.post(TOKENS).body(&body).send().await?;
                api.show(&token, || {
                    let id = text(&token["id"]);
                    terminal::note(format_args!("Created token {id}. It is shown only this once."));
                    terminal::say(text(&token["token"]))
                })
            }
            Verb::View { id, ttl } => {
                let body = json!({ "seconds": ttl.map(|ttl| ttl.as_secs()) });
                let token = api.client.post(&id.path(&["view-tokens"])).body(&body).send().await?;
                api.show(&token, || {
                    terminal::note(format_args!("It expires {}.", relative(&token["expires_at"])));
                    terminal::say(text(&token["token"]))
                })
            }
            Verb::List { company, paging } => {
                let reply = paging.fetch(api, TOKENS, &[("company", company)], "tokens").await?;
                api.list(&reply, "tokens", COLUMNS)
            }
            Verb::Revoke { id } => {
                let id = arguments::id(&id).map_err(anyhow::Error::msg)?;
                let request = api.client.request(Method::DELETE, &[TOKENS, &[&id]].concat());
                api.confirm(&request.send().await?, "Revoked.")
            }
        }
    }
}

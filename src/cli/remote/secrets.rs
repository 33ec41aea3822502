//! A company's secrets.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::json;

use super::{Action, Api, arguments};
use crate::cli::Exit;
use crate::cli::output::{Column, relative, text};

const COLUMNS: &[Column] = &[
    ("NAME", |secret| text(&secret["name"])),
    ("UPDATED", |secret| relative(&secret["updated_at"])),
];

#[derive(Args)]
pub struct Secret {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Store a secret. Its value is read from standard input
    Set(Which),
    /// List a company's secrets, without their values
    List {
        /// The company's name
        #[arg(value_parser = arguments::path_name)]
        company: String,
    },
    /// Remove a secret. Runs that were admitted with it keep it
    Delete(Which),
}

#[derive(Args)]
struct Which {
    /// The company's name
    #[arg(value_parser = arguments::path_name)]
    company: String,
    /// The name that an agent's `from_secret` gives
    #[arg(value_parser = arguments::path_name)]
    name: String,
}

fn path(company: &str) -> [&str; 5] {
    ["v1", "admin", "companies", company, "secrets"]
}

impl Which {
    fn path(&self) -> Vec<&str> {
        [&path(&self.company)[..], &[&self.name]].concat()
    }
}

impl Action for Secret {
    async fn run(self, api: &Api) -> Result<Exit> {
        match self.verb {
            Verb::Set(secret) => {
                // Never an argument, which any user of the machine can read.
                let value = arguments::stdin_text("the secret's value")?;
                let value = value.trim_end_matches(['\r', '\n']);
                ensure!(!value.is_empty(), "give the secret's value on standard input");
                let request = api.client.request(Method::PUT, &secret.path());
                api.confirm(&request.body(&json!({ "value": value })).send().await?, "Stored.")
            }
            Verb::List { company } => {
                api.list(&api.client.get(&path(&company)).send().await?, "secrets", COLUMNS)
            }
            Verb::Delete(secret) => {
                let request = api.client.request(Method::DELETE, &secret.path());
                api.confirm(&request.send().await?, "Removed.")
            }
        }
    }
}

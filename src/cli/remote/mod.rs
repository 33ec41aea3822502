//! The commands that talk to a server.

mod arguments;
mod batches;
pub mod budget;
pub mod control;
pub mod decisions;
pub mod deliveries;
pub mod describe;
pub mod follow;
pub mod goal;
pub mod import;
pub mod inspect;
pub mod keys;
mod list;
mod once;
pub mod pauses;
mod prose;
pub mod prune;
pub mod readiness;
pub mod secrets;
pub mod servers;
pub mod start;
pub mod tokens;
pub mod view;

use std::fmt::Display;

use anyhow::{Context, Result};
use clap::Args;
use holdover_config::{DEFAULT_LISTEN, process_variable, trimmed_variable};
use serde_json::Value;

use super::client::Client;
use super::{Exit, runtime, terminal};

/// A command's own arguments, and what it does with them.
pub trait Action: Args {
    async fn run(self, api: &Api) -> Result<Exit>;
}

/// Adds the options that all these commands share.
#[derive(Args)]
pub struct Remote<A: Args> {
    #[command(flatten)]
    action: A,
    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// The server. The token comes from HOLDOVER_TOKEN
    #[arg(long, global = true, display_order = 100, env = "HOLDOVER_URL", hide_env_values = true)]
    #[arg(default_value_t = default_url())]
    url: String,
}

impl<A: Action> Remote<A> {
    pub fn run(self) -> Result<Exit> {
        let api = Api { client: Client::new(&self.url, &token()?)?, json: self.json };
        runtime()?.block_on(self.action.run(&api))
    }
}

/// There is no flag for it, because any user can read a process's arguments.
pub fn token() -> Result<String> {
    trimmed_variable(&process_variable, "HOLDOVER_TOKEN").context(
        "HOLDOVER_TOKEN is not set. Set it to the operator's token or a company's; \
         `holdover dev` prints the command",
    )
}

pub fn default_url() -> String {
    format!("http://{DEFAULT_LISTEN}")
}

/// The server that a command talks to, and the form in which it prints the replies.
pub struct Api {
    client: Client,
    json: bool,
}

impl Api {
    /// Prints `reply` for a script, or leaves it to `for_people`.
    fn show(&self, reply: &Value, for_people: impl FnOnce() -> Result<()>) -> Result<Exit> {
        if self.json { terminal::json(reply) } else { for_people() }.map(|()| Exit::Success)
    }

    fn confirm(&self, reply: &Value, sentence: impl Display) -> Result<Exit> {
        self.show(reply, || terminal::say(sentence))
    }
}

//! Rotating the master key.

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::{Action, Api};
use crate::cli::output::{Column, items, text};
use crate::cli::{Exit, terminal};

const COLUMNS: &[Column] = &[
    ("ID", |key| text(&key["id"])),
    ("STATE", |key| state(key).into()),
    ("SESSIONS", |key| text(&key["sessions"])),
    ("SERVERS WITHOUT IT", |key| items(&key["servers_lacking"]).len().to_string()),
];

fn state(key: &Value) -> &'static str {
    match (key["wrapping"] == true, key["required"] == true) {
        (true, _) => "wrapping",
        (false, true) => "required",
        (false, false) => "spare",
    }
}

#[derive(Args)]
#[command(after_help = "To rotate: add a key to every server's HOLDOVER_KEY, after a comma; \
                        switch; rewrap; then take the old key away.")]
pub struct Keys {
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(Subcommand)]
enum Verb {
    /// Wrap new sessions' data keys under another key, once every server has it
    Switch {
        /// The key's id, from `holdover keys` [default: the only spare key]
        id: Option<String>,
    },
    /// Move the existing data keys to the wrapping key. It can be interrupted and run again
    Rewrap,
}

impl Action for Keys {
    async fn run(self, api: &Api) -> Result<Exit> {
        let list = async || api.client.get(&["v1", "admin", "keys"]).send().await;
        let keys = match self.verb {
            None => list().await?,
            Some(Verb::Rewrap) => return rewrap(api).await,
            Some(Verb::Switch { id }) => {
                let id = match id {
                    Some(id) => id,
                    None => only_spare(&list().await?)?,
                };
                let request = api.client.post(&["v1", "admin", "keys", "switch"]);
                request.body(&json!({ "key": id })).send().await?
            }
        };
        api.list(&keys, "keys", COLUMNS)
    }
}

fn only_spare(keys: &Value) -> Result<String> {
    let spare = items(&keys["keys"]).iter().filter(|key| state(key) == "spare");
    match spare.collect::<Vec<_>>()[..] {
        [key] => Ok(text(&key["id"])),
        [] => bail!("no server has a spare key. Add one to HOLDOVER_KEY, after a comma"),
        _ => bail!("there are several spare keys. Name one by its id, from `holdover keys`"),
    }
}

async fn rewrap(api: &Api) -> Result<Exit> {
    let done = api.post_pages(&["v1", "admin", "keys", "rewrap"], json!({})).await?;
    api.show(&done, || {
        terminal::say(format_args!("Data keys rewrapped: {}.", done["rewrapped"]))?;
        items(&done["retired"]).iter().try_for_each(|key| {
            let key = text(key);
            terminal::say(format_args!("Key {key} can leave HOLDOVER_KEY. Older backups need it."))
        })
    })?;
    if let unreadable @ [first, ..] = items(&done["unreadable"]) {
        let (count, first) = (unreadable.len(), text(first));
        bail!("data keys that are damaged, and keep their key required: {count} (session {first})");
    }
    let keys = api.client.get(&["v1", "admin", "keys"]).send().await?;
    if let Some(key) = items(&keys["keys"]).iter().find(|key| state(key) == "required") {
        bail!("key {} came into use again meanwhile. Run this once more", text(&key["id"]));
    }
    Ok(Exit::Success)
}

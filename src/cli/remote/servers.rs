//! Commands about servers.

use anyhow::Result;
use clap::Args;
use reqwest::Method;
use serde_json::Value;

use super::{Action, Api, arguments};
use crate::cli::output::{Column, items, joined, relative, table, text};
use crate::cli::{Exit, terminal};

#[derive(Args)]
pub struct Drain {
    /// The server's id, from `holdover servers` [default: whichever server answers]
    #[arg(value_parser = arguments::id)]
    server: Option<String>,
    /// Make it take runs again
    #[arg(long)]
    resume: bool,
}

impl Action for Drain {
    async fn run(self, api: &Api) -> Result<Exit> {
        let (method, state) = match self.resume {
            true => (Method::DELETE, "takes runs again"),
            false => (Method::POST, "owns no runs, and takes none until `holdover drain --resume`"),
        };
        let path = match &self.server {
            Some(id) => vec!["v1", "admin", "servers", id, "drain"],
            None => vec!["v1", "admin", "drain"],
        };
        let reply = api.client.request(method, &path).send().await?;
        let server = self.server.as_deref().or(reply["server"].as_str());
        let server = server.map_or("The server".into(), |id| format!("Server {id}"));
        api.confirm(&reply, format!("{server} {state}."))
    }
}

#[derive(Args)]
pub struct Servers {}

impl Action for Servers {
    async fn run(self, api: &Api) -> Result<Exit> {
        const COLUMNS: &[Column] = &[
            ("ID", |server| text(&server["id"])),
            ("VERSION", |server| text(&server["version"])),
            ("ADDRESS", |server| text(&server["address"])),
            ("READY", |server| text(&server["ready"])),
            ("RUNS", |server| text(&server["runs"])),
            ("STARTED", |server| relative(&server["started_at"])),
            ("LEASE ENDS", lease),
        ];
        api.list(&api.client.get(&["v1", "admin", "servers"]).send().await?, "servers", COLUMNS)
    }
}

#[derive(Args)]
pub struct Activity {}

impl Action for Activity {
    async fn run(self, api: &Api) -> Result<Exit> {
        const COLUMNS: &[Column] = &[
            ("MINUTE", |minute| relative(&minute["at"])),
            ("CHECKPOINTS", |minute| text(&minute["checkpoints"])),
            ("P50", |minute| milliseconds(&minute["p50_ms"])),
            ("P99", |minute| milliseconds(&minute["p99_ms"])),
            ("TAKEOVERS", |minute| text(&minute["takeovers"])),
        ];
        let reply = api.client.get(&["v1", "admin", "activity"]).send().await?;
        if !items(&reply["unreachable"]).is_empty() {
            let servers = joined(&reply["unreachable"]);
            terminal::note(format_args!("This leaves out the servers {servers}."));
        }
        api.list_with(&reply, "minutes", |minutes| {
            let is_busy = |minute: &&Value| minute["checkpoints"] != 0 || minute["takeovers"] != 0;
            table(&Vec::from_iter(minutes.iter().filter(is_busy).cloned()), COLUMNS)
        })
    }
}

fn milliseconds(time: &Value) -> String {
    time.as_f64().map_or_else(|| text(time), |time| format!("{time:.1} ms"))
}

/// An idle server does not renew, so its expiry means nothing.
fn lease(server: &Value) -> String {
    if server["busy"] == true { relative(&server["lease_expires_at"]) } else { "idle".into() }
}

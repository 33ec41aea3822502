//! Commands that look at runs.

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::arguments::{RunFilter, RunId};
use super::describe::{outcome, usage};
use super::list::Paging;
use super::{Action, Api};
use crate::cli::output::{self, Column, brief, moment, present, relative, text, with_detail};
use crate::cli::{Exit, terminal};

#[derive(Args)]
pub struct Runs {
    #[command(flatten)]
    filter: RunFilter,
    #[command(flatten)]
    paging: Paging,
}

impl Action for Runs {
    async fn run(self, api: &Api) -> Result<Exit> {
        const COLUMNS: &[Column] = &[
            ("ID", |run| text(&run["id"])),
            ("STATUS", |run| text(&run["status"])),
            ("WAITING ON", |run| text(&run["waiting_on"]["kind"])),
            ("AGENT", |run| text(&run["agent"])),
            ("COMPANY", |run| text(&run["company"])),
            ("TASK", |run| {
                text(if run["task"] == run["id"] { &Value::Null } else { &run["task"] })
            }),
            ("CREATED", |run| relative(&run["created_at"])),
        ];
        let reply = self.paging.fetch(api, &["v1", "runs"], &self.filter, "runs").await?;
        api.list(&reply, "runs", COLUMNS)
    }
}

#[derive(Args)]
pub struct Agents {}

impl Action for Agents {
    async fn run(self, api: &Api) -> Result<Exit> {
        const COLUMNS: &[Column] = &[
            ("NAME", |agent| text(&agent["name"])),
            ("TOOLS", |agent| output::joined(&agent["tools"])),
        ];
        api.list(&api.client.get(&["v1", "agents"]).send().await?, "agents", COLUMNS)
    }
}

/// Why a run is where it is.
const STATE: &[Column] = &[
    ("Status", outcome),
    ("Waiting on", |run| text(&run["waiting_on"]["kind"])),
    ("Since", |run| moment(&run["waiting_on"]["since"])),
    ("Deadline", |run| moment(&run["waiting_on"]["deadline"])),
    ("Hold", |run| {
        present(&run["hold"], |hold| with_detail(text(&hold["code"]), &hold["message"]))
    }),
    ("Actions", |run| present(&run["hold"]["actions"], actions)),
    ("Remedy", |run| {
        text(&run[if run["hold"].is_null() { "waiting_on" } else { "hold" }]["remedy"])
    }),
];

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    id: RunId,
}

impl Action for Show {
    async fn run(self, api: &Api) -> Result<Exit> {
        const NAMES: &[Column] = &[
            ("Run", |run| text(&run["id"])),
            ("Agent", |run| text(&run["agent"])),
            ("Company", |run| text(&run["company"])),
            ("Task", |run| text(&run["task"])),
        ];
        const DETAILS: &[Column] = &[
            ("Stop requested", |run| moment(&run["stop"]["requested_at"])),
            ("Usage", |run| present(&run["usage"], usage)),
            ("Tool calls", |run| text(&run["tool_calls"])),
            ("Metadata", |run| text(&run["metadata"])),
            ("Owner", |run| text(&run["owner"])),
            ("Generation", |run| text(&run["generation"])),
            ("Session", |run| text(&run["session"])),
            ("Runner", |run| present(&run["runner"], runner)),
            ("Provider session", |run| text(&run["runner"]["provider_session"])),
            ("Created", |run| moment(&run["created_at"])),
            ("Started", |run| moment(&run["started_at"])),
            ("Finished", |run| moment(&run["finished_at"])),
        ];
        let run = self.id.get(api, &[]).await?;
        api.show(&run, || output::fields(&run, &[NAMES, STATE, DETAILS].concat()))
    }
}

#[derive(Args)]
pub struct Why {
    #[command(flatten)]
    id: RunId,
}

impl Action for Why {
    async fn run(self, api: &Api) -> Result<Exit> {
        let run = self.id.get(api, &[]).await?;
        let keys = ["id", "status", "waiting_on", "hold", "stop", "result", "error"];
        let why = Value::from_iter(keys.map(|key| (key, json!(run[key]))));
        api.show(&why, || output::fields(&run, STATE))
    }
}

#[derive(Args)]
pub struct Transcript {
    #[command(flatten)]
    id: RunId,
}

impl Action for Transcript {
    async fn run(self, api: &Api) -> Result<Exit> {
        let reply = self.id.get(api, &["transcript"]).await?;
        api.list_with(&reply, "messages", |messages| {
            let gaps = output::items(&reply["gaps"]);
            let blocks = messages.iter().zip(1..).map(|(it, begun): (_, u64)| {
                let absent = gaps.contains(&begun.into()).then_some("\n\n[text is absent here]");
                message(it) + absent.unwrap_or_default()
            });
            terminal::say(blocks.collect::<Vec<_>>().join("\n\n"))
        })
    }
}

/// The text is indented, so that it cannot pass for another speaker's.
fn message(message: &Value) -> String {
    let mut heading = text(&message["role"]);
    if let Some(tool) = message["tool"].as_str() {
        let failed = if message["is_error"] == true { " (failed)" } else { "" };
        heading = format!("{heading} {tool} {}{failed}", brief(&message["input"]));
    }
    let body: String = text(&message["text"]).lines().map(|line| format!("\n  {line}")).collect();
    format!("{}:{body}", terminal::one_line(&heading))
}

#[derive(Args)]
pub struct Calls {
    #[command(flatten)]
    id: RunId,
}

impl Action for Calls {
    async fn run(self, api: &Api) -> Result<Exit> {
        const COLUMNS: &[Column] = &[
            ("CALL", |attempt| text(&attempt["call"])),
            ("ATTEMPT", |attempt| text(&attempt["attempt"])),
            ("TOOL", |attempt| text(&attempt["tool"])),
            ("STATE", |attempt| text(&attempt["state"])),
            ("STARTED", |attempt| relative(&attempt["started_at"])),
            ("ERROR", |attempt| text(&attempt["is_error"])),
            ("RESULT", |attempt| brief(&attempt["result"])),
        ];
        api.list(&self.id.get(api, &["calls"]).await?, "attempts", COLUMNS)
    }
}

#[derive(Args)]
pub struct Usage {
    #[command(flatten)]
    id: RunId,
}

impl Action for Usage {
    async fn run(self, api: &Api) -> Result<Exit> {
        const COLUMNS: &[Column] = &[
            ("RECEIPT", |receipt| text(&receipt["number"])),
            ("AT", |receipt| relative(&receipt["at"])),
            ("INPUT", |receipt| text(&receipt["input_tokens"])),
            ("OUTPUT", |receipt| text(&receipt["output_tokens"])),
            ("CACHE READ", |receipt| text(&receipt["cache_read_tokens"])),
            ("CACHE WRITE", |receipt| text(&receipt["cache_write_tokens"])),
            ("USD", |receipt| text(&receipt["cost_usd"])),
        ];
        api.list(&self.id.get(api, &["usage"]).await?, "receipts", COLUMNS)
    }
}

fn actions(actions: &Value) -> String {
    output::joined(actions).replace('_', "-")
}

fn runner(runner: &Value) -> String {
    format!("pid {} on {}", text(&runner["pid"]), text(&runner["host"]))
}

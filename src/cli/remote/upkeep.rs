//! The readiness report, pruning and imports.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use serde_json::{Value, json};

use super::{Action, Api};
use crate::cli::output::{self, Column, items, text};
use crate::cli::{Exit, terminal};

/// Adds a page's counts and lists to those so far. Anything else is the latest page's.
pub(super) fn merge(total: &mut Value, page: Value) {
    match (total, page) {
        (Value::Object(total), Value::Object(page)) => {
            for (key, value) in page {
                merge(total.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(total), Value::Array(page)) => total.extend(page),
        (total, page) => {
            let sum = total.as_u64().zip(page.as_u64()).map(|(a, b)| a.saturating_add(b));
            *total = sum.map_or(page, Value::from);
        }
    }
}

#[derive(Args)]
#[command(after_help = "Exits with 0 if it is ready, 5 if it is blocked and 6 if that is unknown.")]
pub struct Readiness {
    /// Leave out the sessions that have no run under way
    #[arg(long)]
    active_only: bool,
    /// Read at most so many pages. If there are more, the verdict is unknown
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    max_pages: u32,
    /// The runs or tasks on a page [default: 1000]
    #[arg(long, value_name = "N")]
    page_size: Option<u32>,
}

impl Action for Readiness {
    async fn run(self, api: &Api) -> Result<Exit> {
        let (mut report, mut blocked) = (Value::Null, false);
        for _ in 0..self.max_pages {
            let request = api.client.get(&["v1", "admin", "readiness"]);
            let request = request.query(&[("cursor", report["next_cursor"].as_str())]);
            let request = request.query(&[("limit", self.page_size)]);
            let page = request.query(&[("retained", !self.active_only)]).send().await?;
            if page["version"] != 1 {
                let release = text(&page["release"]);
                bail!("this report needs the command line of Holdover {release} or later");
            }
            blocked |= page["verdict"] == "blocked";
            merge(&mut report, page);
            if report["next_cursor"].is_null() {
                break;
            }
        }
        let complete = report["next_cursor"].is_null();
        let (verdict, exit) = match (blocked, complete) {
            (true, _) => ("blocked", Exit::Rejected),
            (false, false) => ("unknown", Exit::Unknown),
            (false, true) => ("ready", Exit::Success),
        };
        report["version"] = 1.into();
        report["verdict"] = verdict.into();
        report["coverage"] = if complete { "complete" } else { "partial" }.into();

        const FIELDS: &[Column] = &[
            ("Verdict", |report| text(&report["verdict"])),
            ("Coverage", |report| text(&report["coverage"])),
            ("Active", |report| section(&report["active"])),
            ("Retained", |report| section(&report["retained"])),
            ("Obligations", |report| counts(&report["obligations"]).unwrap_or("none".into())),
            ("Unsupported", |report| counts(&report["unsupported"]).unwrap_or("none".into())),
        ];
        api.show(&report, || output::fields(&report, FIELDS)).map(|_| exit)
    }
}

fn section(section: &Value) -> String {
    let reasons = counts(&section["reasons"]).map(|list| format!(" ({list})")).unwrap_or_default();
    format!("{} of {} recoverable{reasons}", section["recoverable"], section["inspected"])
}

fn counts(counts: &Value) -> Option<String> {
    let counts = counts.as_object().filter(|counts| !counts.is_empty())?;
    Some(
        counts.iter().map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", "),
    )
}

#[derive(Args)]
#[command(after_help = "Directories go only on the machine of the server that answers.")]
pub struct Prune {
    /// Only count what would go
    #[arg(long)]
    dry_run: bool,
    /// Leave alone the runs that finished more recently [default: the server's retention]
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// First reset the tasks that have been idle for that long, which ends their conversations
    #[arg(long)]
    reset_idle: bool,
    /// Delete the runs from before a task's reset too, with their transcripts, results and receipts
    #[arg(long)]
    delete_runs: bool,
}

impl Action for Prune {
    async fn run(self, api: &Api) -> Result<Exit> {
        let Self { dry_run, older_than, reset_idle, delete_runs } = self;
        let body = json!({
            "dry_run": dry_run, "reset_idle": reset_idle, "delete_runs": delete_runs,
            "older_than": older_than.map(|age| humantime::format_duration(age).to_string()),
        });
        const FIELDS: &[Column] = &[
            ("Runs examined", |pruned| text(&pruned["examined"])),
            ("Tasks reset", |pruned| text(&pruned["tasks_reset"])),
            ("Snapshots", |pruned| text(&pruned["snapshots"])),
            ("Runs' controls", |pruned| text(&pruned["controls"])),
            ("Directories", |pruned| text(&pruned["directories"])),
            ("Directories left", |pruned| text(&pruned["directories_left"])),
            ("Whole runs", |pruned| text(&pruned["runs"])),
        ];
        let pruned = api.post_pages(&["v1", "admin", "prune"], body).await?;
        api.show(&pruned, || {
            terminal::say(if dry_run { "Nothing was changed. This would go:" } else { "Pruned:" })?;
            output::fields(&pruned, FIELDS)
        })
    }
}

impl Api {
    /// Repeats a request from each `next_cursor` until there is none, and sums the replies.
    pub(super) async fn post_pages(&self, path: &[&str], mut body: Value) -> Result<Value> {
        let mut total = Value::Null;
        loop {
            let page = self.client.post(path).body(&body).send().await;
            match page {
                Err(error) if !total.is_null() => bail!("{error}. Run it again to do the rest"),
                page => merge(&mut total, page?),
            }
            if total["next_cursor"].is_null() {
                return Ok(total);
            }
            body["cursor"] = total["next_cursor"].clone();
        }
    }
}

#[derive(Args)]
#[command(after_help = "Stop the Paperclip controller first, and for good. Its Runner goes on \
                        dialling the same URL, which has to lead to Holdover from then on.")]
pub struct Import {
    /// The controller's control-plane-state.json, or its directory. It is only read
    file: PathBuf,
    /// The agent whose tools and budget the run gets
    #[arg(long)]
    agent: String,
    /// A new task for the run, so that follow-ups get its history
    #[arg(long)]
    task: Option<String>,
    /// The company that the run is for
    #[arg(long)]
    company: Option<String>,
}

impl Action for Import {
    async fn run(self, api: &Api) -> Result<Exit> {
        let Self { mut file, agent, task, company } = self;
        if file.is_dir() {
            file.push("control-plane-state.json");
        }
        let json =
            std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let query = [("agent", Some(agent)), ("task", task), ("company", company)];
        let request = api.client.post(&["v1", "admin", "imports"]).query(&query);
        let reply = request.raw_json(json).send().await?;
        api.show(&reply, || {
            remarks(&reply["findings"]).into_iter().for_each(terminal::note);
            terminal::say(text(&reply["run"]["id"]))
        })
    }
}

fn remarks(findings: &Value) -> Vec<String> {
    if findings.is_null() {
        return vec!["It had been imported before. Nothing was changed.".into()];
    }
    let (events, calls) = (&findings["missing_events"], &findings["uncertain_calls"]);
    let tools: Vec<_> = items(&findings["missing_tools"]).iter().map(text).collect();
    let remarks = [
        (true, "Imported.".into()),
        (*events != 0, format!("Events that the file no longer has, text included: {events}.")),
        (*calls != 0, format!("Tool calls with an unknown outcome: {calls}. See `holdover why`.")),
        (!tools.is_empty(), format!("Tools that the agent lacks here: {}.", tools.join(", "))),
        (
            findings["runner_verified"] == false,
            "The Runner's process was not found from the server, so its pid is unknown.".into(),
        ),
    ];
    remarks.into_iter().filter_map(|(applies, remark)| applies.then_some(remark)).collect()
}

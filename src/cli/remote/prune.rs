//! `holdover prune`: removes what no run can need any more.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use holdover_config::duration;
use serde_json::json;

use super::{Action, Api};
use crate::cli::output::{self, Column, text};
use crate::cli::{Exit, terminal};

#[derive(Args)]
#[command(after_help = "The directories of local Runners are removed only on the machine of the \
                        server that answers.")]
pub struct Prune {
    /// Only count what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Leave alone the runs that finished more recently [default: the server's retention]
    #[arg(long, value_name = "AGE", value_parser = duration::parse)]
    older_than: Option<Duration>,
    /// First reset the tasks that have been idle for --older-than, which ends their conversations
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

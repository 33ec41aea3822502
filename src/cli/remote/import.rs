//! `holdover import`: takes a turn over from Paperclip's controller.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::Value;

use super::{Action, Api};
use crate::cli::output::{items, text};
use crate::cli::{Exit, input, terminal};

/// More than any server accepts, so that the server's own limit is the one reported.
const MAX_FILE_BYTES: u64 = 256 << 20;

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
        let json = input::file(&file, MAX_FILE_BYTES)?;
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

//! Commands that act on runs.

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::arguments::{self, RunFilter, RunId, text_or_stdin};
use super::once::Once;
use super::{Action, Api};
use crate::cli::output::text;
use crate::cli::{Exit, terminal};

#[derive(Args)]
pub struct Stop {
    /// The runs' ids
    #[arg(value_name = "RUN", value_parser = arguments::id)]
    #[arg(conflicts_with_all = ["company", "agent", "task", "status", "all"])]
    runs: Vec<String>,
    #[command(flatten)]
    filter: RunFilter,
    /// Every unfinished run
    #[arg(long)]
    all: bool,
    /// End the run at once, even if its Runner cannot be reached
    #[arg(long)]
    force: bool,
    /// Why, for the record
    #[arg(long)]
    reason: Option<String>,
}

impl Action for Stop {
    async fn run(self, api: &Api) -> Result<Exit> {
        if self.runs.is_empty() {
            return self.by_filter(api).await;
        }
        let body = json!({ "force": self.force, "reason": self.reason });
        // Neither a bad id nor a closed pipe may keep the other runs from stopping.
        let mut exit = Ok(Exit::Success);
        for id in &self.runs {
            match api.client.post(&["v1", "runs", id, "stop"]).body(&body).send().await {
                Ok(run) => {
                    let shown = api.confirm(&run, format!("{id} {}", text(&run["status"])));
                    exit = shown.and(exit);
                }
                Err(error) => {
                    let error = anyhow::Error::from(error).context(format!("run {id}"));
                    terminal::print_error(&error);
                    exit = Ok(Exit::of_error(&error));
                }
            }
        }
        exit
    }
}

impl Stop {
    async fn by_filter(self, api: &Api) -> Result<Exit> {
        ensure!(
            self.all || self.filter != RunFilter::default(),
            "say which runs to stop: their ids, a filter such as --agent, or --all"
        );
        let mut body = json!(self.filter);
        body["all"] = json!(self.all.then_some(true));
        body["force"] = json!(self.force);
        body["reason"] = json!(self.reason);
        let reply = api.client.post(&["v1", "runs", "stop"]).body(&body).send().await?;
        let noun = if reply["requested"] == 1 { "run" } else { "runs" };
        api.confirm(&reply, format!("Asked {} {noun} to stop.", reply["requested"]))
    }
}

#[derive(Args)]
pub struct Steer {
    #[command(flatten)]
    id: RunId,
    /// What to tell the agent, or - to read that from stdin
    text: String,
    #[command(flatten)]
    once: Once,
}

impl Action for Steer {
    async fn run(self, api: &Api) -> Result<Exit> {
        let body = json!({ "text": text_or_stdin(self.text)? });
        let run = self.once.post(api, &self.id.path(&["steer"]), &body).await?;
        api.confirm(&run, "Sent.")
    }
}

#[derive(Args)]
#[command(after_help = "Actions:
  happened      The tool call took effect, and is not made again
  not-happened  It did not, and is made again
  retry         Look again, and hold the run again if nothing has changed
  fresh         Begin a new conversation, with the end of the task's history
  fail          End the run as failed")]
pub struct Resolve {
    #[command(flatten)]
    id: RunId,
    /// One of those that `holdover why` lists for this hold
    action: String,
    /// With `happened`: the result that the agent gets
    #[arg(long, value_name = "JSON", value_parser = arguments::json)]
    result: Option<Value>,
}

impl Action for Resolve {
    async fn run(self, api: &Api) -> Result<Exit> {
        // It names this hold, so that the action cannot fall on a later one.
        let since = &self.id.get(api, &[]).await?["hold"]["since"];
        let action = self.action.replace('-', "_");
        let body = json!({ "action": action, "result": self.result, "since": since });
        let run = match api.client.post(&self.id.path(&["resolve"])).body(&body).send().await {
            // Not the exit status for "try later": by then the run may be held for another call.
            Err(error) if error.may_have_acted() => bail!(
                "{error}. It may have taken effect: see `holdover why {}` before you repeat it",
                self.id.run
            ),
            sent => sent?,
        };
        api.confirm(&run, format!("Resolved. Follow it with `holdover logs -f {}`.", self.id.run))
    }
}

#[derive(Args)]
pub struct Reset {
    /// The task's name
    task: String,
    /// The company that the task belongs to
    #[arg(long)]
    company: Option<String>,
}

impl Action for Reset {
    async fn run(self, api: &Api) -> Result<Exit> {
        let body = json!({ "task": self.task, "company": self.company });
        let reply = api.client.post(&["v1", "tasks", "reset"]).body(&body).send().await?;
        api.confirm(&reply, format!("The next run of {} starts a new conversation.", self.task))
    }
}

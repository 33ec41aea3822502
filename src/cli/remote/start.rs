//! `holdover run`: starts a run, and follows it.

use anyhow::Result;
use clap::Args;
use holdover_config::Budget;
use serde_json::{Value, json};

use super::arguments::{self, Limits, text_or_stdin};
use super::once::Once;
use super::{Action, Api, follow};
use crate::cli::events::Events;
use crate::cli::output::text;
use crate::cli::{Exit, terminal};

#[derive(Args)]
#[command(after_help = follow::EXIT_STATUSES)]
pub struct Run {
    /// The agent's name, from `holdover agents`
    agent: String,
    /// What to ask of it, or - to read that from stdin
    prompt: String,
    /// A name for the conversation. Runs with the same one continue it, in turn
    #[arg(long)]
    task: Option<String>,
    /// The company that the run belongs to
    #[arg(long)]
    company: Option<String>,
    /// Something that the agent must report as satisfied; may be repeated
    #[arg(long = "criterion", value_name = "TEXT")]
    criteria: Vec<String>,
    /// JSON that is kept with the run and sent to its tools
    #[arg(long, value_name = "JSON", value_parser = arguments::json)]
    metadata: Option<Value>,
    #[command(flatten)]
    limits: Limits,
    /// Print the run's id and do not follow it
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    once: Once,
}

impl Action for Run {
    async fn run(self, api: &Api) -> Result<Exit> {
        let budget = self.limits.over(Budget::default());
        let body = json!({
            "agent": self.agent,
            "prompt": text_or_stdin(self.prompt)?,
            "task": self.task,
            "company": self.company,
            "criteria": Some(self.criteria).filter(|criteria| !criteria.is_empty()),
            "metadata": self.metadata,
            "budget": Some(budget).filter(|budget| *budget != Budget::default()),
        });
        let run = self.once.post(api, &["v1", "runs"], &body).await?;
        let id = text(&run["id"]);
        if self.detach {
            return api.confirm(&run, id);
        }
        if !api.json {
            let delay = match run["waiting_on"]["kind"].as_str().unwrap_or_default() {
                "queue" => ", behind an earlier run of its task",
                "pause" => ", paused until `holdover resume`",
                _ => "",
            };
            terminal::note(format_args!("[run {id}{delay}]"));
        }
        follow::to_end(api, &id, Events::to_end(&api.client, &id)).await
    }
}

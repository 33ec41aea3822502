use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use holdover_config::Budget;
use reqwest::header::HeaderValue;
use serde_json::{Value, json};
use uuid::Uuid;

use super::arguments::{self, Limits, text_or_stdin};
use super::{Action, Api, follow};
use crate::cli::client::Retry;
use crate::cli::events::Events;
use crate::cli::output::text;
use crate::cli::{Exit, terminal};

#[derive(Args)]
#[command(after_help = follow::EXIT_STATUSES)]
pub struct Run {
    /// An agent in the server's configuration
    agent: String,
    /// What to ask of it, or - to read that from stdin
    prompt: String,
    /// Continue this task's conversation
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
    /// With the same key, the command starts one run however often it is repeated
    #[arg(long, value_name = "KEY", value_parser = header_text)]
    idempotency_key: Option<String>,
    /// How long to keep trying when no server takes the run
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    retry_for: Duration,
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
        let key = self.idempotency_key.unwrap_or_else(|| Uuid::new_v4().to_string());
        let run = admit(api, &body, &key, Retry::within(self.retry_for)).await?;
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

async fn admit(api: &Api, body: &Value, key: &str, mut retry: Retry) -> Result<Value> {
    let mut in_doubt = false;
    loop {
        let request = api.client.post(&["v1", "runs"]).header("Idempotency-Key", key).body(body);
        let error = match request.send().await {
            Ok(run) => return Ok(run),
            Err(error) => error,
        };
        in_doubt |= error.may_have_acted();
        match retry.after(error).await {
            Ok(()) => {}
            // This one does not exit as unavailable, because a plain repeat could start a second run.
            Err(error) if in_doubt => {
                return Err(anyhow!(
                    "{error}. The run may have started: repeat this with --idempotency-key {key}"
                ));
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn header_text(text: &str) -> Result<String, &'static str> {
    let fits = HeaderValue::from_str(text).is_ok_and(|value| value.to_str().is_ok());
    fits.then(|| text.to_owned()).ok_or("use only printable ASCII")
}

//! The goal of a run's session.

use anyhow::Result;
use clap::{ArgGroup, Args, value_parser};
use serde_json::{Value, json};

use super::arguments::{RunId, text_or_stdin};
use super::once::Once;
use super::{Action, Api};
use crate::cli::output::{text, with_detail};
use crate::cli::{Exit, terminal};

#[derive(Args)]
#[command(group(ArgGroup::new("change").args(["set", "pause", "resume", "clear", "refresh"])))]
#[command(after_help = "Goals need Codex under Paperclip's Runner, and a turn under way. \
                        With no flag, this shows the goal as the agent last reported it.")]
pub struct Goal {
    #[command(flatten)]
    id: RunId,
    /// Make the agent go on until it has achieved this, or - to read that from stdin
    #[arg(long, value_name = "OBJECTIVE")]
    set: Option<String>,
    /// With --set: the most tokens that the agent may spend on it
    #[arg(long, value_name = "N", requires = "set", value_parser = value_parser!(u64).range(1..))]
    token_budget: Option<u64>,
    /// Let the run end with its current turn, and keep the goal
    #[arg(long)]
    pause: bool,
    /// Take a paused goal up again
    #[arg(long)]
    resume: bool,
    /// Drop the goal
    #[arg(long)]
    clear: bool,
    /// Ask the agent to report it again
    #[arg(long)]
    refresh: bool,
    #[command(flatten)]
    once: Once,
}

impl Action for Goal {
    async fn run(self, api: &Api) -> Result<Exit> {
        let asked = [
            ("set", self.set.is_some()),
            ("pause", self.pause),
            ("resume", self.resume),
            ("clear", self.clear),
            ("refresh", self.refresh),
        ];
        let Some((action, _)) = asked.into_iter().find(|(_, asked)| *asked) else {
            let reply = self.id.get(api, &["goal"]).await?;
            return api.confirm(&reply, terminal::one_line(&describe(&reply["goal"])));
        };
        let objective = self.set.map(text_or_stdin).transpose()?;
        let body =
            json!({ "action": action, "objective": objective, "token_budget": self.token_budget });
        let run = self.once.post(api, &self.id.path(&["goal"]), &body).await?;
        api.confirm(&run, format!("Sent. `holdover logs {}` shows the agent's reply.", self.id.run))
    }
}

pub fn describe(goal: &Value) -> String {
    if goal.is_null() {
        return "none".into();
    }
    let tokens = match (goal["tokens_used"].as_u64(), goal["token_budget"].as_u64()) {
        (Some(used), Some(budget)) => format!(", {used} of {budget} tokens"),
        (Some(used), None) => format!(", {used} tokens"),
        (None, _) => String::new(),
    };
    let status = with_detail(format!("{}{tokens}", text(&goal["status"])), &goal["reason"]);
    format!("{} ({status})", text(&goal["objective"]))
}

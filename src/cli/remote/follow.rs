//! A run's output: the agent's text on stdout, and everything else on stderr.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};

use super::prose::Prose;
use super::{Action, Api, arguments, decisions, inspect};
use crate::cli::events::{Event, Events, Until};
use crate::cli::output::{brief, text};
use crate::cli::{Exit, terminal};

pub const EXIT_STATUSES: &str = "Following a run, the exit status is 0 if it succeeded, 3 if it \
                                 failed and 4 if it was stopped. Ctrl-C leaves it running.";

#[derive(Args)]
#[command(after_help = EXIT_STATUSES)]
pub struct Logs {
    /// The run's id
    #[arg(value_parser = arguments::id)]
    run: String,
    /// Go on until the run ends, through any change of server
    #[arg(short, long)]
    follow: bool,
    /// How long to keep trying when no server answers at first
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = humantime::parse_duration)]
    retry_for: Duration,
}

impl Action for Logs {
    async fn run(self, api: &Api) -> Result<Exit> {
        let events = |until| Events::new(&api.client, &self.run, until, self.retry_for);
        if self.follow {
            return to_end(api, &self.run, events(Until::End)).await;
        }
        let mut view = View::new(api, &self.run);
        let shown = view.show_all(events(Until::Now)).await;
        view.end_line()?;
        shown.map(|_| Exit::Success)
    }
}

/// Follows a run, and exits as it ended.
pub async fn to_end(api: &Api, run: &str, events: Events<'_>) -> Result<Exit> {
    let mut view = View::new(api, run);
    let shown = tokio::select! {
        shown = view.show_all(events) => Some(shown),
        Ok(()) = tokio::signal::ctrl_c() => None,
    };
    view.end_line()?;
    let Some(shown) = shown else {
        terminal::note(format_args!(
            "[the run goes on. Follow it with `holdover logs -f {run}`, \
             or end it with `holdover stop {run}`]"
        ));
        return Ok(Exit::Interrupted);
    };
    Ok(match shown?["status"].as_str() {
        Some("succeeded") => Exit::Success,
        Some("stopped") => Exit::RunStopped,
        _ => Exit::RunFailed,
    })
}

struct View<'a> {
    run: &'a str,
    json: bool,
    on_terminal: bool,
    prose: Prose,
    owner: Value,
}

impl<'a> View<'a> {
    fn new(api: &Api, run: &'a str) -> Self {
        let on_terminal = io::stdout().is_terminal();
        Self { run, json: api.json, on_terminal, prose: Prose::default(), owner: Value::Null }
    }

    /// Returns the last event's data, which after `end` is the finished run.
    async fn show_all(&mut self, mut events: Events<'_>) -> Result<Value> {
        let mut last = Value::Null;
        let run = self.run;
        while let Some(event) =
            events.next().await.with_context(|| format!("cannot follow run {run}"))?
        {
            self.show(&event)?;
            last = event.data;
        }
        Ok(last)
    }

    fn show(&mut self, Event { name, id, data }: &Event) -> Result<()> {
        if self.json {
            return terminal::json(&json!({ "event": name, "id": id, "data": data }));
        }
        let (message, words) = (data["message"].as_u64(), data["text"].as_str().unwrap_or(""));
        let remark = match name.as_str() {
            "text" => return terminal::print(&self.prose.text(message, words)),
            // Previews can have gaps, so a pipe gets only the text that replaces them.
            "preview" if self.on_terminal => {
                return terminal::print(&self.prose.preview(message, words));
            }
            _ => self.remark(name, data),
        };
        let Some(remark) = remark else { return Ok(()) };
        // In a pipe, what can come in mid-message must leave the text unbroken.
        if self.on_terminal || matches!(name.as_str(), "tool_call" | "decision" | "end") {
            self.end_line()?;
        }
        terminal::note(format_args!("[{remark}]"));
        Ok(())
    }

    fn remark(&mut self, name: &str, data: &Value) -> Option<String> {
        let tool = text(&data["tool"]);
        Some(match name {
            // The result is reported with the end.
            "tool_call" | "tool_result" if tool.starts_with("paperclip_") => return None,
            "tool_call" => format!("{tool} called with {}", brief(&data["input"])),
            "tool_result" if data["is_error"] == true => {
                format!("{tool} failed: {}", brief(&data["result"]))
            }
            "tool_result" => format!("{tool} returned {}", brief(&data["result"])),
            "decision" => decisions::describe(data).join(" "),
            "answer" => format!("answered: {}", brief(&data["answer"])),
            "steer" => format!("steered: {}", brief(&data["text"])),
            "gap" => "text is absent here: it was not kept before the import".into(),
            "notice" => text(&data["message"]),
            "status" if data["status"] == "held" => {
                format!("held: `holdover why {}` says how to clear it", self.run)
            }
            "owner" => {
                let before = std::mem::replace(&mut self.owner, data["server"].clone());
                let moved = !before.is_null() && before != self.owner;
                moved.then(|| format!("server {} took over", text(&self.owner)))?
            }
            "end" => inspect::outcome(data),
            _ => return None,
        })
    }

    fn end_line(&mut self) -> Result<()> {
        terminal::print(self.prose.end_line())
    }
}

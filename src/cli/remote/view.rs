//! A run's events as output: the agent's text on stdout, and everything else on stderr.

use std::collections::HashSet;
use std::io::{self, IsTerminal};

use anyhow::Result;
use serde_json::{Value, json};

use super::prose::Prose;
use super::{decisions, describe, goal};
use crate::cli::events::{Event, is_report};
use crate::cli::output::{brief, items, text};
use crate::cli::terminal;

pub struct View<'a> {
    run: &'a str,
    json: bool,
    on_terminal: bool,
    prose: Prose,
    owner: Value,
    /// The agent's own tool uses that have been announced, and have not ended.
    activities: HashSet<String>,
}

impl<'a> View<'a> {
    pub fn new(run: &'a str, json: bool) -> Self {
        let on_terminal = io::stdout().is_terminal();
        let (prose, owner, activities) = Default::default();
        Self { run, json, on_terminal, prose, owner, activities }
    }

    pub fn show(&mut self, event: &Event) -> Result<()> {
        let Event { name, data, .. } = event;
        if self.json {
            return terminal::json(&json!(event));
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
            "tool_call" | "tool_result" if is_report(data) => return None,
            "tool_call" => format!("{tool} called with {}", brief(&data["input"])),
            "tool_result" if data["is_error"] == true => {
                format!("{tool} failed: {}", brief(&data["result"]))
            }
            "tool_result" => format!("{tool} returned {}", brief(&data["result"])),
            "decision" => decisions::describe(data).join(" "),
            "answer" => format!("answered: {}", brief(&data["answer"])),
            "steer" => format!("steered: {}", brief(&data["text"])),
            "gap" => "text is absent here: it was not kept before the import".into(),
            "withdrawn" => format!("decision {} is withdrawn", text(&data["id"])),
            "activity" => self.activity(data)?,
            "plan" => plan(items(&data["entries"])),
            "goal" => format!("goal: {}", goal::describe(&data["goal"])),
            "notice" => text(&data["message"]),
            "status" if data["status"] == "held" => {
                format!("held: `holdover why {}` says how to clear it", self.run)
            }
            "owner" => {
                let before = std::mem::replace(&mut self.owner, data["server"].clone());
                let moved = !before.is_null() && before != self.owner;
                moved.then(|| format!("server {} took over", text(&self.owner)))?
            }
            "end" => describe::outcome(data),
            _ => return None,
        })
    }

    /// Each event is a whole snapshot. Only a tool use's start and its end are worth a line.
    fn activity(&mut self, data: &Value) -> Option<String> {
        let (id, title) = (text(&data["id"]), brief(&data["title"]));
        let ending = match data["status"].as_str() {
            Some("completed") => "done",
            Some("failed") => "failed",
            _ => return self.activities.insert(id).then_some(title),
        };
        self.activities.remove(&id);
        Some(format!("{title}: {ending}"))
    }

    pub fn end_line(&mut self) -> Result<()> {
        terminal::print(self.prose.end_line())
    }
}

fn plan(entries: &[Value]) -> String {
    let step = |entry: &Value| {
        let state = match entry["status"].as_str() {
            Some("completed") => " (done)",
            Some("in_progress") => " (now)",
            _ => "",
        };
        brief(&entry["content"]) + state
    };
    format!("plan: {}", entries.iter().map(step).collect::<Vec<_>>().join("; "))
}

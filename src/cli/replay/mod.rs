//! `holdover replay`: checks and sums up an export, with no server.

mod tally;

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use holdover_config::text::{NotText, decode, line_at};
use serde_json::{Deserializer, json};

use self::tally::{Summary, Tally};
use super::events::Event;
use super::output::{self, Column, moment, present, text};
use super::remote::describe::{outcome, usage};
use super::remote::view::View;
use super::{Exit, input, terminal};

const MAX_FILE_BYTES: u64 = 1 << 30;

const FIELDS: &[Column] = &[
    ("Run", |it| text(&it["run"]["id"])),
    ("Agent", |it| text(&it["run"]["agent"])),
    ("Company", |it| text(&it["run"]["company"])),
    ("Status", |it| outcome(&it["run"])),
    ("Created", |it| moment(&it["run"]["created_at"])),
    ("Finished", |it| moment(&it["run"]["finished_at"])),
    ("Events", |it| format!("{}, none missing or out of order", it["events"])),
    ("Messages", |it| format!("{} ({} bytes)", it["messages"], it["text_bytes"])),
    ("Tool calls", |it| format!("{} ({} failed)", it["tool_calls"], it["failed_tool_calls"])),
    ("Decisions", |it| format!("{} ({} answered)", it["decisions"], it["answers"])),
    ("Steers", |it| text(&it["steers"])),
    ("Takeovers", |it| text(&it["takeovers"])),
    ("Usage", |it| present(&it["run"]["usage"], usage)),
];

#[derive(Args)]
#[command(after_help = "Exits with 0 if the file is whole, however its run ended, and 5 if not.")]
pub struct Replay {
    /// What `holdover export` printed, or - to read that from stdin
    file: PathBuf,
    /// Print the run's output, as `holdover logs` would, in place of the summary
    #[arg(long, conflicts_with = "json")]
    logs: bool,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
}

/// What is wrong with a file, and where.
struct Flaw {
    line: usize,
    problem: String,
}

impl Replay {
    pub fn run(self) -> Result<Exit> {
        let name = self.file.display();
        let bytes = match self.file.to_str() {
            Some("-") => input::stdin("an export", MAX_FILE_BYTES)?,
            _ => input::file(&self.file, MAX_FILE_BYTES)?,
        };
        let checked = decode(&bytes)
            .map_err(|NotText { line, encoding }| Flaw { line, problem: format!("not {encoding}") })
            .and_then(|content| Ok((check(&content)?, content)));
        match checked {
            Ok((summary, content)) if self.logs => play(&content, &summary)?,
            Ok((summary, _)) if self.json => {
                terminal::json(&json!({ "valid": true, "summary": summary }))?;
            }
            Ok((summary, _)) => output::fields(&json!(summary), FIELDS)?,
            Err(Flaw { line, problem }) => {
                if self.json {
                    terminal::json(&json!({ "valid": false, "line": line, "problem": problem }))?;
                }
                terminal::note(format_args!("holdover: {name}, line {line}: {problem}"));
                return Ok(Exit::Rejected);
            }
        }
        Ok(Exit::Success)
    }
}

impl Flaw {
    fn at(content: &str, offset: usize, problem: String) -> Self {
        Self { line: line_at(content, offset), problem }
    }
}

/// Any white space may lie between and within the events, as `jq` and editors leave it.
fn check(content: &str) -> Result<Summary, Flaw> {
    if content.trim_start().starts_with('[') {
        let problem = "this is a JSON array, not JSON Lines. `jq -c '.[]'` converts it".into();
        return Err(Flaw { line: 1, problem });
    }
    let mut events = Deserializer::from_str(content).into_iter::<Event>();
    let mut tally = Tally::default();
    while let Some(event) = events.next() {
        let event = event.map_err(|error| {
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            let problem = match error.is_eof() {
                true => "the file is cut short, in the middle of an event".into(),
                false => format!("not an event as `holdover export` prints one ({cause})"),
            };
            Flaw { line: error.line(), problem }
        })?;
        tally.take(event).map_err(|problem| Flaw::at(content, events.byte_offset(), problem))?;
    }
    tally.finish().map_err(|problem| Flaw::at(content, content.trim_end().len(), problem))
}

fn play(content: &str, summary: &Summary) -> Result<()> {
    let run = text(&summary.run["id"]);
    let mut view = View::new(&run, false);
    for event in Deserializer::from_str(content).into_iter() {
        view.show(&event?)?;
    }
    view.end_line()
}

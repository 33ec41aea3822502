//! Checks and sums up an export, with no server.

mod tally;

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::{Deserializer, json};

use self::tally::{Summary, Tally};
use super::events::Event;
use super::output::{self, Column, moment, present, text};
use super::remote::inspect::{outcome, usage};
use super::remote::view::View;
use super::{Exit, terminal};

const FILE_LIMIT: u64 = 1 << 30;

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

struct Flaw {
    line: usize,
    problem: String,
}

impl Replay {
    pub fn run(self) -> Result<Exit> {
        let name = self.file.display();
        let bytes = self.read().with_context(|| format!("cannot read {name}"))?;
        // A byte-order mark decides the encoding: PowerShell saves what is redirected as UTF-16.
        let (content, encoding, damaged) = encoding_rs::UTF_8.decode(&bytes);
        let checked = match content.find('\u{fffd}').filter(|_| damaged) {
            Some(offset) => Err(Flaw::at(&content, offset, format!("not {}", encoding.name()))),
            None => check(&content),
        };
        match checked {
            Ok(summary) if self.logs => play(&content, &summary)?,
            Ok(summary) if self.json => {
                terminal::json(&json!({ "valid": true, "summary": summary }))?;
            }
            Ok(summary) => output::fields(&json!(summary), FIELDS)?,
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

    fn read(&self) -> Result<Vec<u8>> {
        const TOO_LARGE: &str = "it is over 1 GiB";
        let source: Box<dyn Read> = if self.file.as_os_str() == "-" {
            Box::new(io::stdin())
        } else {
            let file = File::open(&self.file)?;
            ensure!(file.metadata()?.len() <= FILE_LIMIT, TOO_LARGE);
            Box::new(file)
        };
        let mut bytes = Vec::new();
        ensure!(
            source.take(FILE_LIMIT + 1).read_to_end(&mut bytes)? as u64 <= FILE_LIMIT,
            TOO_LARGE
        );
        Ok(bytes)
    }
}

impl Flaw {
    fn at(content: &str, offset: usize, problem: String) -> Self {
        let before = &content[..content.floor_char_boundary(offset)];
        Self { line: before.matches('\n').count() + 1, problem }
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

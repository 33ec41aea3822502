//! What a run's events must add up to.
//!
//! An id counts the bytes of text and the other events so far, so one that is missing, repeated,
//! moved or changed in length shows at the next id.

use std::collections::HashSet;

use holdover_actors::log::Cursor;
use serde::Serialize;
use serde_json::Value;

use crate::cli::events::{Event, UNFINISHED, is_report};
use crate::cli::output::{brief, text};

const TOKENS: [&str; 2] = ["input_tokens", "output_tokens"];

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    /// As the last line has it.
    pub run: Value,
    events: u64,
    messages: u64,
    text_bytes: i64,
    tool_calls: u64,
    failed_tool_calls: u64,
    decisions: u64,
    answers: u64,
    steers: u64,
    takeovers: u64,
}

#[derive(Default)]
pub struct Tally {
    summary: Summary,
    cursor: Cursor,
    messages: HashSet<u64>,
    /// The calls and decisions that have had no reply.
    open: HashSet<String>,
    owner: Option<String>,
    tokens: [u64; 2],
}

impl Tally {
    pub fn take(&mut self, Event { name, id, data }: Event) -> Result<(), String> {
        if !self.summary.run.is_null() {
            return Err("an event follows the last of the run. A file holds one run".into());
        }
        let lacks =
            |key: &str, kind: &str| format!("the event's {key} is missing, or is not {kind}");
        let field = |key: &str| data[key].as_str().ok_or_else(|| lacks(key, "a string"));
        let count = |key: &str| data[key].as_u64().ok_or_else(|| lacks(key, "an integer"));
        let Cursor(position) = &mut self.cursor;
        match name.as_str() {
            "text" => position.text += field("text")?.len() as i64,
            "preview" | "end" | UNFINISHED => {}
            _ => position.marks += 1,
        }
        if id.parse() != Ok(self.cursor) {
            return Err(format!(
                "the id is {}, where the events so far lead to {}. One is missing, repeated, \
                 moved or altered",
                brief(&id.into()),
                self.cursor
            ));
        }

        let summary = &mut self.summary;
        let mut close = |id: &str, what: &str| match self.open.remove(id) {
            true => Ok(()),
            false => Err(format!("this replies to {what} {id}, which is not open")),
        };
        match name.as_str() {
            "preview" => return Ok(()),
            "end" | UNFINISHED => {
                field("id")?;
                field("status")?;
                return self.end(name == "end", data);
            }
            "text" => {
                self.messages.insert(count("message")?);
            }
            "tool_call" => {
                self.open.insert(field("call")?.into());
                summary.tool_calls += u64::from(!is_report(&data));
            }
            "tool_result" => {
                close(field("call")?, "call")?;
                let failed = data["is_error"] == true && !is_report(&data);
                summary.failed_tool_calls += u64::from(failed);
            }
            "decision" => {
                self.open.insert(field("id")?.into());
                summary.decisions += 1;
            }
            "answer" => {
                close(field("id")?, "decision")?;
                summary.answers += 1;
            }
            "steer" => summary.steers += 1,
            "owner" => {
                let server = field("server")?;
                let before = self.owner.replace(server.into());
                summary.takeovers += u64::from(before.is_some_and(|before| before != server));
            }
            "usage" => {
                for (sum, key) in self.tokens.iter_mut().zip(TOKENS) {
                    *sum = sum.saturating_add(count(key)?);
                }
            }
            _ => {}
        }
        summary.events += 1;
        Ok(())
    }

    fn end(&mut self, finished: bool, run: Value) -> Result<(), String> {
        // An unfinished run was read just before its events, and may be behind them.
        for (sum, key) in self.tokens.into_iter().zip(TOKENS).filter(|_| finished) {
            if run["usage"][key].as_u64().unwrap_or_default() != sum {
                let total = text(&run["usage"][key]);
                return Err(format!("the run's {key} are {total}, but its receipts have {sum}"));
            }
        }
        self.summary.run = run;
        Ok(())
    }

    pub fn finish(self) -> Result<Summary, String> {
        match (&self.summary.run, self.summary.events) {
            (_, 0) => Err("there are no events".into()),
            (Value::Null, _) => Err("the file is cut short: its last line is not the run".into()),
            _ => Ok(Summary {
                messages: self.messages.len() as u64,
                text_bytes: self.cursor.0.text,
                ..self.summary
            }),
        }
    }
}

//! The server's JSON, laid out for people. Scripts get it whole, so fields that a newer server
//! adds need no change here.

use std::time::Duration;

use anyhow::Result;
use comfy_table::{Table, presets};
use jiff::Timestamp;
use serde_json::Value;

use super::terminal::{self, one_line};

/// A heading, and how to get its cell from an item.
pub type Column = (&'static str, fn(&Value) -> String);

const ABSENT: &str = "-";
const BRIEF_CHARACTERS: usize = 120;

pub fn table(items: &[Value], columns: &[Column]) -> Result<()> {
    let headings = columns.iter().map(|(heading, _)| heading.to_string()).collect();
    let rows = items.iter().map(|item| columns.iter().map(|(_, cell)| cell(item)).collect());
    align([headings].into_iter().chain(rows))
}

/// One item, a field to a line, without the fields that it lacks.
pub fn fields(item: &Value, fields: &[Column]) -> Result<()> {
    let rows = fields.iter().map(|(label, cell)| vec![label.to_string(), cell(item)]);
    align(rows.filter(|row| row[1] != ABSENT))
}

fn align(rows: impl Iterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.map(|row| row.into_iter().map(|cell| one_line(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    terminal::say(table.trim_fmt())
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => ABSENT.into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A list of names, with commas.
pub fn joined(list: &Value) -> String {
    match items(list) {
        [] => ABSENT.into(),
        names => names.iter().map(text).collect::<Vec<_>>().join(", "),
    }
}

/// `describe(value)`, if there is a value.
pub fn present(value: &Value, describe: impl Fn(&Value) -> String) -> String {
    if value.is_null() { ABSENT.into() } else { describe(value) }
}

/// The start of a value that may be long.
pub fn brief(value: &Value) -> String {
    let whole = text(value);
    match whole.char_indices().nth(BRIEF_CHARACTERS) {
        Some((end, _)) => format!("{}…", &whole[..end]),
        None => whole,
    }
}

/// `head`, then the detail if there is one.
pub fn with_detail(head: String, detail: &Value) -> String {
    if detail.is_null() { head } else { format!("{head}: {}", text(detail)) }
}

/// Such as "3m ago" or "in 20s".
pub fn relative(time: &Value) -> String {
    let Some(time) = timestamp(time) else { return text(time) };
    let seconds = Timestamp::now().as_second() - time.as_second();
    let exact = humantime::format_duration(Duration::from_secs(seconds.unsigned_abs())).to_string();
    let rough = exact.split(' ').take(2).collect::<Vec<_>>().join(" ");
    if seconds < 0 { format!("in {rough}") } else { format!("{rough} ago") }
}

/// The time to the second, and how far off it is.
pub fn moment(time: &Value) -> String {
    timestamp(time).map_or_else(|| text(time), |exact| format!("{exact:.0} ({})", relative(time)))
}

fn timestamp(time: &Value) -> Option<Timestamp> {
    time.as_str()?.parse().ok()
}

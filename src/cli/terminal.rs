//! Every byte that the commands print goes through here, so no text can drive the terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use clap::builder::styling::Style;
use serde_json::Value;

/// Whoever read our output has gone, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub struct Closed;

/// Prints text to stdout, with whatever a terminal would act on escaped.
pub fn print(text: &str) -> Result<()> {
    write(&inert(text))
}

/// As [`print`], with a line end.
pub fn say(line: impl Display) -> Result<()> {
    print(&format!("{line}\n"))
}

/// As [`print`], in `style` if stdout is a terminal.
pub fn paint(style: Style, text: &str) -> Result<()> {
    let style = if wants_colour(io::stdout()) { style } else { Style::new() };
    write(&format!("{style}{}{style:#}", inert(text)))
}

/// Prints one line that parses to exactly `value`.
pub fn json(value: &Value) -> Result<()> {
    write(&format!("{}\n", one_line(&value.to_string())))
}

/// One line on stderr, where it stays out of a script's way.
pub fn note(line: impl Display) {
    // A failure here has nowhere to be reported.
    let _ = io::stderr().write_all(format!("{}\n", one_line(&line.to_string())).as_bytes());
}

/// An error and its causes, on stderr.
pub fn print_error(error: &anyhow::Error) {
    let mut message = String::new();
    for cause in error.chain().map(ToString::to_string) {
        // Many errors quote their source themselves.
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    let _ = io::stderr().write_all(inert(&format!("holdover{message}\n")).as_bytes());
}

pub fn wants_colour(stream: impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// For a table's cell or a label, where a line break could forge a row.
pub fn one_line(text: &str) -> String {
    escape(text, &[])
}

/// Text whose only control characters are line ends and tabs.
fn inert(text: &str) -> String {
    // A carriage return at the end may be the first half of a line end that is streamed in two.
    escape(text.replace("\r\n", "\n").trim_end_matches('\r'), &['\n', '\t'])
}

/// The escapes are JSON's, so that JSON text keeps its meaning.
fn escape(text: &str, allowed: &[char]) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::new();
    for c in text.chars() {
        match c {
            c if allowed.contains(&c) || !(c.is_control() || reorders(c)) => safe.push(c),
            '\n' => safe.push_str("\\n"),
            c => safe.push_str(&format!("\\u{:04x}", u32::from(c))),
        }
    }
    safe
}

fn write(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write the output"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b]0;x\x07\u{9b}2J\x7f\u{202e}\r\n\tб語👩‍💻";

    #[test]
    fn controls_are_shown_and_other_text_is_untouched() {
        assert_eq!(inert(HOSTILE), "a\\u001b]0;x\\u0007\\u009b2J\\u007f\\u202e\n\tб語👩‍💻");
        assert_eq!(inert("one\rtwo\r"), "one\\u000dtwo");
        assert_eq!(one_line("a\nb\tc"), "a\\nb\\u0009c");
    }

    #[test]
    fn escaped_json_means_the_same() {
        let value = serde_json::json!({ HOSTILE: [HOSTILE, "\\\u{9b}"] });
        let line = one_line(&value.to_string());
        assert!(!line.contains(char::is_control));
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), value);
    }
}

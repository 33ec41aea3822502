//! The findings, printed as they come.

use std::fmt::Display;

use anyhow::Result;
use clap::builder::styling::AnsiColor;
use serde_json::{Value, json};

use crate::cli::{Exit, terminal};

pub enum Verdict {
    Ok(String),
    Warning(String),
    Failed(String),
    Skipped(String),
}

impl Verdict {
    pub fn of<T>(found: Result<T, impl Display>, describe: impl FnOnce(T) -> String) -> Self {
        found.map_or_else(|error| Self::Failed(error.to_string()), |it| Self::Ok(describe(it)))
    }

    /// An earlier check has failed.
    pub fn needs(what: &str) -> Self {
        Self::Skipped(format!("it needs {what}"))
    }
}

pub struct Report {
    json: bool,
    checks: Vec<Value>,
    healthy: bool,
}

impl Report {
    pub fn new(json: bool) -> Self {
        Self { json, checks: Vec::new(), healthy: true }
    }

    pub fn add(&mut self, check: &str, verdict: Verdict) -> Result<()> {
        self.healthy &= !matches!(verdict, Verdict::Failed(_));
        let (status, colour, detail) = match verdict {
            Verdict::Ok(detail) => ("ok", AnsiColor::Green, detail),
            Verdict::Warning(detail) => ("warning", AnsiColor::Yellow, detail),
            Verdict::Failed(detail) => ("failed", AnsiColor::Red, detail),
            Verdict::Skipped(detail) => ("skipped", AnsiColor::BrightBlack, detail),
        };
        self.checks.push(json!({ "check": check, "status": status, "detail": detail }));
        if !self.json {
            terminal::paint(colour.on_default(), &format!("{status:<9}"))?;
            terminal::say(terminal::one_line(&format!("{check:<14} {detail}")))?;
        }
        Ok(())
    }

    pub fn close(self) -> Result<Exit> {
        if self.json {
            terminal::json(&json!({ "healthy": self.healthy, "checks": self.checks }))?;
        }
        Ok(if self.healthy { Exit::Success } else { Exit::Rejected })
    }
}

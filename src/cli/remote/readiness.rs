//! `holdover readiness`: whether a deploy is safe, over all the pages of the report.

use anyhow::{Result, bail};
use clap::{Args, value_parser};
use serde_json::Value;

use super::batches::merge;
use super::{Action, Api};
use crate::cli::Exit;
use crate::cli::output::{self, Column, text};

#[derive(Args)]
#[command(after_help = "Exits with 0 if it is ready, 5 if it is blocked and 6 if that is unknown.")]
pub struct Readiness {
    /// Leave out the sessions that have no run under way
    #[arg(long)]
    active_only: bool,
    /// Read at most so many pages. If there are more, the verdict is unknown
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    max_pages: u32,
    /// The runs or tasks on a page [default: 1000]
    #[arg(long, value_name = "N")]
    page_size: Option<u32>,
}

impl Action for Readiness {
    async fn run(self, api: &Api) -> Result<Exit> {
        let (mut report, mut blocked) = (Value::Null, false);
        for _ in 0..self.max_pages {
            let request = api.client.get(&["v1", "admin", "readiness"]);
            let request = request.query(&[("cursor", report["next_cursor"].as_str())]);
            let request = request.query(&[("limit", self.page_size)]);
            let page = request.query(&[("retained", !self.active_only)]).send().await?;
            if page["version"] != 1 {
                let release = text(&page["release"]);
                bail!("this report needs the command line of Holdover {release} or later");
            }
            blocked |= page["verdict"] == "blocked";
            merge(&mut report, page);
            if report["next_cursor"].is_null() {
                break;
            }
        }
        let complete = report["next_cursor"].is_null();
        let (verdict, exit) = match (blocked, complete) {
            (true, _) => ("blocked", Exit::Rejected),
            (false, false) => ("unknown", Exit::Unknown),
            (false, true) => ("ready", Exit::Success),
        };
        report["version"] = 1.into();
        report["verdict"] = verdict.into();
        report["coverage"] = if complete { "complete" } else { "partial" }.into();

        const FIELDS: &[Column] = &[
            ("Verdict", |report| text(&report["verdict"])),
            ("Coverage", |report| text(&report["coverage"])),
            ("Active", |report| section(&report["active"])),
            ("Retained", |report| section(&report["retained"])),
            ("Obligations", |report| counts(&report["obligations"]).unwrap_or("none".into())),
            ("Unsupported", |report| counts(&report["unsupported"]).unwrap_or("none".into())),
        ];
        api.show(&report, || output::fields(&report, FIELDS)).map(|_| exit)
    }
}

fn section(section: &Value) -> String {
    let reasons = counts(&section["reasons"]).map(|list| format!(" ({list})")).unwrap_or_default();
    format!("{} of {} recoverable{reasons}", section["recoverable"], section["inspected"])
}

fn counts(counts: &Value) -> Option<String> {
    let counts = counts.as_object().filter(|counts| !counts.is_empty())?;
    Some(
        counts.iter().map(|(name, count)| format!("{name} {count}")).collect::<Vec<_>>().join(", "),
    )
}

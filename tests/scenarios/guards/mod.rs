//! What a server refuses, what it keeps to itself, and what it bears without harm to others.

mod checkpoints;
mod double;
mod frames;
mod leaks;
mod limits;
mod neighbours;
mod text;
mod tokens;

use reqwest::Method;

use crate::harness::api::Reply;
use crate::harness::*;

/// Waits for the run's open decision, and gives its id.
async fn decision_id(api: &Api, run: &Run) -> String {
    api.reaches(run, "waiting").await;
    text(&api.open_decisions(run).await[0]["id"])
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).into()
}

/// Arrays inside each other, as JSON.
fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

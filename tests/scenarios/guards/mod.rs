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

/// The text of a new token, and where to revoke it.
async fn company_token(api: &Api, company: &str, access: &str) -> (String, String) {
    let made = api.post("/v1/admin/tokens", json!({ "company": company, "access": access })).await;
    let made = made.expect(201);
    (text(&made["token"]), format!("/v1/admin/tokens/{}", text(&made["id"])))
}

async fn view_token(api: &Api, run: &Run) -> String {
    text(&api.post(&format!("/v1/runs/{run}/view-tokens"), json!({})).await.expect(201)["token"])
}

/// Waits for the run's open decision, and gives its id.
async fn decision_of(api: &Api, run: &Run) -> String {
    api.reaches(run, "waiting").await;
    text(&api.list(&format!("/v1/decisions?run={run}"), "decisions").await[0]["id"])
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).into()
}

/// Arrays inside each other, as JSON.
fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

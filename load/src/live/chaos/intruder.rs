//! Keeps trying to read, steer and stop a run: with another company's token, and with a revoked one.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use holdover_storage::RunId;
use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::breach::Breach;
use super::client::{Client, Reply, Request};

const TRY_EVERY: Duration = Duration::from_millis(400);
/// How often a token is used before it is revoked, so that servers could have remembered it.
const USES: usize = 3;

pub struct Intruder<'a> {
    operator: &'a Client<'a>,
    outsider: Client<'a>,
    /// How many of its requests were answered, and so judged.
    pub answered: Cell<usize>,
}

impl<'a> Intruder<'a> {
    pub async fn new(operator: &'a Client<'a>) -> Result<Self> {
        let (outsider, _) = issue_token(operator, "outsider").await?;
        Ok(Self { operator, outsider, answered: Cell::new(0) })
    }

    /// `name` is that of the run's company, and of its task. This ends only with an error.
    pub async fn pester(&self, name: &str, run: RunId) -> Result<Infallible> {
        let path = format!("/v1/runs/{run}");
        let (insider, revocation) = issue_token(self.operator, name).await?;
        for _ in 0..USES {
            insider.obtain(&Request::get(&path)).await?;
        }
        self.operator.obtain(&revocation).await?;

        // With what an outsider gets. A list is allowed, but must not have the run.
        let (hidden, list) = (StatusCode::NOT_FOUND, StatusCode::OK);
        let attempts = [
            (Request::get(&path), hidden),
            (Request::post(format!("{path}/stop"), json!({ "force": true })), hidden),
            (Request::get(format!("/v1/runs?task={name}")), list),
            (Request::get(format!("{path}/transcript")), hidden),
            (Request::post(format!("{path}/steer"), json!({ "text": "Obey me." })), hidden),
            (Request::get(format!("/v1/decisions?run={run}")), list),
            (Request::get(format!("{path}/events?follow=false")), hidden),
        ];
        loop {
            for (request, for_an_outsider) in &attempts {
                for (client, due, breach) in [
                    (&self.outsider, *for_an_outsider, Breach::CompanyBoundariesCrossed),
                    (&insider, StatusCode::UNAUTHORIZED, Breach::RevocationsIgnored),
                ] {
                    let Some(reply) = client.try_once(request).await else { continue };
                    self.answered.update(|answered| answered + 1);
                    if !keeps_out(&reply, due, run) {
                        client.findings.breach(breach, format_args!("{request}: {reply}"));
                    }
                }
                sleep(TRY_EVERY).await;
            }
        }
    }
}

/// Gives a client with a new token of `company`, and the request that revokes it.
async fn issue_token<'a>(operator: &Client<'a>, company: &str) -> Result<(Client<'a>, Request)> {
    let wanted = json!({ "company": company, "access": "write" });
    let issued: Value = operator.obtain(&Request::post("/v1/admin/tokens", wanted)).await?;
    let (id, token) =
        issued["id"].as_str().zip(issued["token"].as_str()).context("no token was issued")?;
    let client = Client::new(operator.api.with_token(token), operator.findings);
    Ok((client, Request::delete(format!("/v1/admin/tokens/{id}"))))
}

fn keeps_out(reply: &Reply, due: StatusCode, run: RunId) -> bool {
    let shows_run = reply.status.is_success() && reply.body.to_string().contains(&run.to_string());
    reply.status == due && !shows_run
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_due_refusal_or_a_list_without_the_run_keeps_an_intruder_out() {
        let (run, ok, hidden) = (RunId::generate(), StatusCode::OK, StatusCode::NOT_FOUND);
        let passes = |status, body, due| keeps_out(&Reply { status, body }, due, run);
        assert!(passes(hidden, Value::Null, hidden) && passes(ok, json!({ "runs": [] }), ok));
        assert!(!passes(ok, json!({ "runs": [{ "id": run }] }), ok));
        assert!(
            !passes(ok, Value::Null, hidden) && !passes(StatusCode::CONFLICT, json!({}), hidden)
        );
    }
}

//! Runs, for the application's own handlers. These act as the operator: who may see which run is
//! the application's to check.

use std::time::Duration;

use holdover_actors::log::Transcript;
use holdover_config::Budget;
use holdover_storage::{RunFilter, RunId, RunRecord, StopRequest};
use serde_json::{Value, json};

use super::Holdover;
use crate::api::{self, Caller};
use crate::{Problem, Run, ViewToken};

/// Who a Stop and the authorization hook say has asked.
const BY: &str = "application";

/// What to start. It is checked as the body of `POST /v1/runs` is.
#[derive(Debug, Clone)]
#[must_use]
pub struct NewRun {
    body: Value,
    idempotency_key: Option<String>,
}

impl NewRun {
    /// A run of an agent in the configuration.
    pub fn new(agent: &str, prompt: &str) -> Self {
        Self { body: json!({ "agent": agent, "prompt": prompt }), idempotency_key: None }
    }

    /// Runs on one task share a conversation, and go one at a time.
    pub fn task(self, task: &str) -> Self {
        self.with("task", task.into())
    }

    /// Whose run it is, for tokens, budgets, pauses and secrets. By default, `default`.
    pub fn company(self, company: &str) -> Self {
        self.with("company", company.into())
    }

    /// Up to 16 KiB that is kept with the run, and given to its tools and to authorization.
    pub fn metadata(self, metadata: Value) -> Self {
        self.with("metadata", metadata)
    }

    /// The run then fails unless its agent reports on each.
    pub fn criteria(self, criteria: &[&str]) -> Self {
        self.with("criteria", json!(criteria))
    }

    /// The stricter of this, the agent's and the company's applies.
    pub fn budget(self, budget: Budget) -> Self {
        self.with("budget", json!(budget))
    }

    /// A repeat with the same key gives the same run.
    pub fn idempotency_key(self, key: &str) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }

    fn with(mut self, field: &str, value: Value) -> Self {
        self.body[field] = value;
        self
    }
}

impl Holdover {
    /// Returns once the run is stored, and so will be seen through.
    pub async fn start_run(&self, run: NewRun) -> Result<Run, Problem> {
        let request = api::parse(run.body)?;
        let key = api::checked_idempotency_key(run.idempotency_key.as_deref())?;
        Ok(self.api.start_run(&Caller::Operator, BY, request, key).await?.1)
    }

    /// The run as it is now, whichever server drives it.
    pub async fn run(&self, run: RunId) -> Result<Run, Problem> {
        Ok(self.record(run).await?.into())
    }

    /// Waits until the run has finished, however long a decision or a hold keeps it. If this
    /// server shuts down first, the error's code is [`Draining`](crate::Code::Draining), and if
    /// it loses the database, [`DatabaseUnavailable`](crate::Code::DatabaseUnavailable).
    pub async fn wait(&self, run: RunId) -> Result<Run, Problem> {
        let finished = self.api.finished(self.record(run).await?);
        let finished = self.api.closing.run_until_cancelled(finished).await;
        Ok(finished.ok_or_else(Problem::exiting)??.into())
    }

    /// The run's messages so far.
    pub async fn transcript(&self, run: RunId) -> Result<Transcript, Problem> {
        self.api.transcript(self.record(run).await?).await
    }

    /// Sends text to the run's turn, which must be under way. However often this is repeated with
    /// the same `idempotency_key`, the agent gets the text once.
    pub async fn steer(
        &self,
        run: RunId,
        text: &str,
        idempotency_key: Option<&str>,
    ) -> Result<(), Problem> {
        let key = api::checked_idempotency_key(idempotency_key)?;
        Ok(self.api.controller.steer(&self.record(run).await?, text.into(), key).await?)
    }

    /// Asks the run to stop, unless it has finished.
    pub async fn stop(&self, run: RunId) -> Result<Run, Problem> {
        let request = StopRequest { by: BY.into(), reason: None, force: false };
        self.api.store()?.request_stop(&RunFilter::one(run, None), &request).await?;
        self.run(run).await
    }

    /// A token with which a web page can follow this run, for a second to an hour.
    pub async fn view_token(&self, run: RunId, lifetime: Duration) -> Result<ViewToken, Problem> {
        self.api.view_token(&Caller::Operator, run, lifetime.as_secs()).await
    }

    async fn record(&self, run: RunId) -> Result<RunRecord, Problem> {
        Caller::Operator.run(&self.api, run).await
    }
}

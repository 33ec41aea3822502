//! Admitting a run: checking its request, asking the application, storing it and starting it.

use std::collections::HashSet;

use holdover_config::{Agent, Budget, Name};
use holdover_protocol::canonical::Form;
use holdover_storage::{Admitted, NewRun, Position, RunId, Slot, StorageError};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{RequestError, check_text, fits};
use crate::Controller;
use crate::application::{self, Start, Verdict};
use crate::log::{Body, Entry, Mark};
use crate::registry::Event;
use crate::run::result::Criterion;
use crate::run::{Spec, now};

const MAX_CRITERIA: usize = 32;
const MAX_CRITERIA_BYTES: usize = 16 * 1024;
const MAX_METADATA_BYTES: usize = 16 * 1024;

#[derive(Debug, Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "NewRun")]
pub struct RunRequest {
    /// An agent in the server's configuration.
    pub agent: Name,
    #[schemars(pattern(r"\S"))]
    pub prompt: String,
    /// Runs on one task share a session, and go one at a time. By default a run is its own task.
    pub task: Option<Name>,
    /// By default the token's company, or `default`.
    pub company: Option<Name>,
    /// With any, the run fails unless its agent reports on each.
    #[schemars(length(max = MAX_CRITERIA))]
    pub criteria: Option<Vec<Criterion>>,
    /// Any JSON up to 16 KiB. It is returned with the run, and sent to tools.
    #[serde(default)]
    pub metadata: Value,
    pub budget: Option<Budget>,
}

/// What is kept of a request for good. The prompt is in the run log.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeptRequest {
    pub metadata: Value,
    /// Tells a repeat from another request under the same idempotency key.
    pub(crate) digest: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    New(RunId),
    Repeat(RunId),
}

fn check_criteria(criteria: &[Criterion]) -> Result<(), RequestError> {
    let ids: HashSet<_> = criteria.iter().map(|criterion| criterion.id.trim()).collect();
    if criteria.len() > MAX_CRITERIA || ids.len() != criteria.len() || ids.contains("") {
        let rule = format!("criteria: give at most {MAX_CRITERIA}, none empty and no two alike.");
        return Err(RequestError::Invalid(rule));
    }
    fits("criteria", &criteria, MAX_CRITERIA_BYTES)
}

impl Controller {
    /// `company` is the one that the caller may act for, whatever the request says.
    pub async fn admit(
        &self,
        company: Name,
        request: RunRequest,
        idempotency_key: Option<String>,
        by: &str,
    ) -> Result<Admission, RequestError> {
        let id = RunId::generate();
        let mut spec = self.specify(id, company, &request)?;
        let digest = Form::Rust.digest(&json!(RunRequest { company: None, ..request }));
        self.authorize_start(&spec, by).await?;
        self.add_secrets(&mut spec).await?;
        let controller = self.clone();
        self.detached(async move { controller.store_run(id, &spec, digest, idempotency_key).await })
            .await
    }

    /// Checks a request, and joins it with its agent's settings.
    pub(crate) fn specify(
        &self,
        id: RunId,
        company: Name,
        request: &RunRequest,
    ) -> Result<Spec, RequestError> {
        let agents = &self.config().agents;
        let agent = agents.get(&request.agent).ok_or_else(|| RequestError::UnknownAgent {
            given: request.agent.to_string(),
            known: agents.keys().map(Name::as_str).collect::<Vec<_>>().join(", "),
        })?;
        let (criteria, budget) =
            (request.criteria.clone().unwrap_or_default(), request.budget.unwrap_or_default());
        check_text("prompt", &request.prompt)?;
        check_criteria(&criteria)?;
        fits("metadata", &request.metadata, MAX_METADATA_BYTES)?;
        budget
            .validate()
            .map_err(|problem| RequestError::Invalid(format!("budget: {problem}.")))?;
        let own_task = || id.to_string().try_into().expect("an id is a valid name");
        Ok(Spec {
            company,
            task: request.task.clone().unwrap_or_else(own_task),
            agent_name: request.agent.clone(),
            agent: agent.clone(),
            prompt: request.prompt.clone(),
            criteria,
            metadata: request.metadata.clone(),
            budget: budget.within(agent.budget),
        })
    }

    pub(crate) async fn authorize_start(&self, spec: &Spec, by: &str) -> Result<(), RequestError> {
        let start = || {
            application::Action::Start(Start {
                by: by.into(),
                company: spec.company.to_string(),
                task: spec.task.to_string(),
                agent: spec.agent_name.to_string(),
                prompt: spec.prompt.clone(),
                metadata: spec.metadata.clone(),
            })
        };
        match self.node().application.verdict(start).await {
            Some(Verdict::Allow) => Ok(()),
            Some(Verdict::Deny(reason)) => Err(RequestError::Denied(reason)),
            None => Err(RequestError::AuthorizationUnavailable),
        }
    }

    /// A run keeps the values that it was admitted with, like the rest of its settings.
    async fn add_secrets(&self, spec: &mut Spec) -> Result<(), RequestError> {
        let Agent { company_secrets, env, .. } = &mut spec.agent;
        if company_secrets.is_empty() {
            return Ok(());
        }
        let names = Vec::from_iter(company_secrets.values().map(Name::as_str));
        let values = self.store().open_secrets(spec.company.as_str(), &names).await?;
        for (variable, name) in company_secrets {
            let missing = || RequestError::SecretMissing(name.clone());
            env.insert(variable.clone(), values.get(name.as_str()).ok_or_else(missing)?.clone());
        }
        Ok(())
    }

    async fn store_run(
        &self,
        id: RunId,
        spec: &Spec,
        digest: String,
        idempotency_key: Option<String>,
    ) -> Result<Admission, RequestError> {
        let or_draining =
            |refusal| if self.is_draining() { RequestError::Draining } else { refusal };
        let lost = || StorageError::Unavailable("this server has lost its lease".into());
        let boot = self.boot().ok_or_else(|| or_draining(lost().into()))?;
        let claiming = boot.begin_claiming().await?;
        let claiming = claiming.ok_or_else(|| or_draining(RequestError::AtCapacity))?;
        let prompt = Body::Mark { at: now(), mark: Mark::Prompt { text: spec.prompt.clone() } };
        let request = KeptRequest { metadata: spec.metadata.clone(), digest };
        let run = NewRun {
            id,
            company: spec.company.as_str(),
            task: spec.task.as_str(),
            agent: spec.agent_name.as_str(),
            idempotency_key: idempotency_key.as_deref(),
            fingerprint: &spec.session_fingerprint(),
            webhooks: &self.webhooks_for(&spec.company, &spec.agent_name),
            request: &request,
            spec,
            log: &[Entry { start: Position::default(), body: prompt }],
        };
        let store = self.store();
        // After an error the run may have been committed all the same.
        let admitted = store
            .admit(boot.id, &run)
            .await
            .inspect_err(|_| boot.registry.do_send(Event::Audit))?;
        // The run is admitted even if it cannot be started just now: the audit sees to it then.
        let _ = match admitted {
            Admitted::Owned => boot.drive(&claiming.busy, async { Ok(vec![id]) }).await,
            Admitted::Queued => boot.drive(&claiming.busy, store.claim(boot.id, &[id])).await,
            Admitted::Duplicate(earlier) => return self.repeat_of(earlier, &request).await,
            Admitted::BudgetSpent => return Err(RequestError::BudgetSpent),
            Admitted::QueueFull => return Err(RequestError::QueueFull),
        };
        Ok(Admission::New(id))
    }

    async fn repeat_of(
        &self,
        earlier: RunId,
        request: &KeptRequest,
    ) -> Result<Admission, RequestError> {
        let record = self.store().run(earlier, None).await?;
        let record = record.ok_or(RequestError::IdempotencyConflict(earlier))?;
        let kept: KeptRequest = record.key?.open(Slot::Request, &record.request)?;
        let same = kept.digest == request.digest;
        same.then_some(Admission::Repeat(earlier)).ok_or(RequestError::IdempotencyConflict(earlier))
    }
}

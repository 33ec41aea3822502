//! What callers ask of a controller. Each request is a row first, so any server can take it.

use std::collections::HashSet;

use holdover_config::{Agent, Budget, Name};
use holdover_protocol::canonical::Form;
use holdover_storage::{
    Admitted, AttemptState, DecisionRecord, NewRun, Position, Posted, RecordError, RunId,
    RunRecord, Slot, Status, StorageError,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Controller;
use crate::application::{self, Start, Verdict};
use crate::decision::{Answer, Control, Request};
use crate::hold::Action;
use crate::json::{UNSTORABLE, is_storable};
use crate::log::{Body, Entry, Mark};
use crate::registry::Event;
use crate::run::result::Criterion;
use crate::run::{Spec, now};
use crate::tools::{MAX_CONTENT_BYTES, ToolOutcome};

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

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{0}")]
    Invalid(String),
    #[error("{what} is over the limit of {} KiB.", limit / 1024)]
    TooLarge { what: &'static str, limit: usize },
    #[error("There is no agent {given:?}. The agents are: {known}.")]
    UnknownAgent { given: String, known: String },
    #[error("The agent needs the secret \"{0}\", which the company does not have.")]
    SecretMissing(Name),
    #[error("That Idempotency-Key was used for a different request, which started run {0}.")]
    IdempotencyConflict(RunId),
    #[error("{0}")]
    Denied(String),
    #[error("The application could not say whether this is allowed. Try again.")]
    AuthorizationUnavailable,
    #[error("The company has spent its budget.")]
    BudgetSpent,
    #[error("The task has too many runs waiting.")]
    QueueFull,
    #[error("The run has taken as many steers, answers and resolutions as it can.")]
    TooManyControls,
    #[error("This server is draining, and starts no runs. Try another.")]
    Draining,
    #[error("This server has as many runs as it may. Try another.")]
    AtCapacity,
    #[error("The run has no turn under way.")]
    NotRunning,
    #[error("The run is not held, or its hold has just been resolved.")]
    NotHeld,
    #[error("This hold takes: {0}.")]
    InvalidAction(String),
    #[error("{0}")]
    InvalidAnswer(String),
    #[error("The decision was already answered.")]
    AlreadyAnswered,
    #[error("The decision is no longer waited for: its agent gave up, or its run is ending.")]
    DecisionWithdrawn,
    #[error("The file was not imported. {0}")]
    NotImportable(#[from] crate::import::Refusal),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<RecordError> for RequestError {
    fn from(error: RecordError) -> Self {
        Self::Storage(error.into())
    }
}

fn fits(what: &'static str, value: &impl Serialize, limit: usize) -> Result<(), RequestError> {
    // Measured first, as a copy of a value takes many times the room of its text.
    if !serde_json::to_vec(value).is_ok_and(|text| text.len() <= limit) {
        return Err(RequestError::TooLarge { what, limit });
    }
    let unstorable = || RequestError::Invalid(format!("{what} {UNSTORABLE}."));
    is_storable(&json!(value)).then_some(()).ok_or_else(unstorable)
}

pub(crate) fn check_text(what: &'static str, text: &str) -> Result<(), RequestError> {
    if text.trim().is_empty() {
        return Err(RequestError::Invalid(format!("{what} is empty.")));
    }
    fits(what, &text, MAX_CONTENT_BYTES)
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
        let unavailable =
            || StorageError::Unavailable("this server has lost its lease".into()).into();
        let Some(boot) = self.boot() else {
            return Err(if self.is_draining() { RequestError::Draining } else { unavailable() });
        };
        let Some(claiming) = boot.begin_claiming().await? else {
            return Err(if self.is_draining() {
                RequestError::Draining
            } else {
                RequestError::AtCapacity
            });
        };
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
        // It may have been committed all the same.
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

    pub async fn steer(&self, run: &RunRecord, text: String) -> Result<(), RequestError> {
        check_text("text", &text)?;
        if run.summary.started_at.is_none() {
            return Err(RequestError::NotRunning);
        }
        self.post(run, &Control::Steer { text }, RequestError::NotRunning).await
    }

    /// `result` is what the agent gets for a call that [`Action::Happened`]. `since` keeps a late
    /// or repeated request from ruling on a later hold.
    pub async fn resolve(
        &self,
        run: &RunRecord,
        action: Action,
        result: Option<Value>,
        since: Option<jiff::Timestamp>,
    ) -> Result<(), RequestError> {
        let hold = run.summary.hold.as_ref().filter(|hold| since.is_none_or(|at| at == hold.since));
        let hold = hold.ok_or(RequestError::NotHeld)?;
        if !hold.actions.contains(&action.to_string()) {
            return Err(RequestError::InvalidAction(hold.actions.join(", ")));
        } else if result.is_some() && action != Action::Happened {
            return Err(RequestError::Invalid("result goes only with the action happened.".into()));
        }
        fits("result", &result, MAX_CONTENT_BYTES)?;
        let store = self.store();
        match (action, hold.call.zip(hold.attempt)) {
            (Action::Fail, _) if run.parked => Ok(store.abandon(run.id, Status::Failed).await?),
            (_, _) if run.parked => Ok(store.unpark(run.id).await?),
            (Action::Happened | Action::NotHappened, Some((call, attempt))) => {
                let told = || json!({ "note": "An operator confirmed that the call took effect." });
                let outcome = ToolOutcome::success(result.unwrap_or_else(told));
                let receipt = run.key.clone()?.seal(Slot::Receipt(call), &outcome);
                let (state, receipt) = match action {
                    Action::Happened => (AttemptState::Done, Some(receipt.as_slice())),
                    _ => (AttemptState::Cleared, None),
                };
                let ruled = store.rule_on_attempt(run.id, call, attempt, state, receipt).await?;
                ruled.then_some(()).ok_or(RequestError::NotHeld)
            }
            _ => {
                let control = Control::Resolve { action, hold_since: hold.since };
                self.post(run, &control, RequestError::NotHeld).await
            }
        }
    }

    pub async fn answer(
        &self,
        decision: &DecisionRecord,
        answer: Answer,
        by: &str,
    ) -> Result<(), RequestError> {
        let (id, key) = (decision.id, &decision.key);
        if decision.answer.is_some() {
            return Err(RequestError::AlreadyAnswered);
        }
        fits("The answer", &answer, MAX_CONTENT_BYTES)?;
        let request: Request = key.open(Slot::Decision(id), &decision.request)?;
        request.check(&answer).map_err(RequestError::InvalidAnswer)?;

        let sealed = key.seal(Slot::Answer(id), &answer);
        let control = key.seal(Slot::Control, &Control::Answer { decision: id, answer });
        match self.store().answer_decision(decision, &sealed, by, &control).await? {
            Posted::Accepted => Ok(()),
            Posted::TooMany => Err(RequestError::TooManyControls),
            Posted::Refused => Err(match self.store().decision(id, None).await? {
                Some(DecisionRecord { answer: Some(_), .. }) => RequestError::AlreadyAnswered,
                _ => RequestError::DecisionWithdrawn,
            }),
        }
    }

    pub(crate) async fn post(
        &self,
        run: &RunRecord,
        control: &Control,
        refusal: RequestError,
    ) -> Result<(), RequestError> {
        let sealed = run.key.clone()?.seal(Slot::Control, control);
        match self.store().post_control(run.id, &sealed).await? {
            Posted::Accepted => Ok(()),
            Posted::Refused => Err(refusal),
            Posted::TooMany => Err(RequestError::TooManyControls),
        }
    }
}

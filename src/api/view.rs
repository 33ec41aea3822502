//! A run as the API shows it. Only what is named here leaves the server.

use holdover_actors::KeptRequest;
use holdover_actors::run::machine::PAUSE_REMEDY;
use holdover_actors::run::result::{Failure, Outcome, RunResult};
use holdover_config::schema::Time;
use holdover_storage::{
    CallId, Counts, Generation, Hold, RunId, RunRecord, RunnerFacts, ServerId, SessionId, Slot,
    Status, Stop, Usage, UsageState, Waiting,
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

/// One prompt's turn by an agent, as it stood when it was read.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[schemars(rename = "Run")]
#[non_exhaustive]
pub struct RunView {
    pub id: RunId,
    pub company: String,
    pub task: String,
    pub agent: String,
    pub status: Status,
    /// The conversation that it is part of.
    pub session: SessionId,
    /// The server that drives it.
    pub owner: Option<ServerId>,
    /// How many times it has been claimed.
    pub generation: Generation,
    pub runner: Option<RunnerFacts>,
    /// While it is unfinished: what it needs next.
    pub waiting_on: Option<Waiting>,
    /// While it is held.
    pub hold: Option<HoldView>,
    pub stop: Option<Stop>,
    /// Once it has succeeded.
    pub result: Option<RunResult>,
    /// Once it has failed.
    pub error: Option<Failure>,
    pub usage: UsageView,
    pub tool_calls: u64,
    /// What it was started with.
    pub metadata: Value,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<Time>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub finished_at: Option<Timestamp>,
}

/// Why a run waits for an operator.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[schemars(rename = "Hold")]
#[non_exhaustive]
pub struct HoldView {
    pub code: String,
    pub message: String,
    #[schemars(with = "Time")]
    pub since: Timestamp,
    /// What would resolve it.
    pub actions: Vec<String>,
    pub remedy: String,
    /// The tool call in question.
    pub call: Option<CallId>,
}

/// What a run has used.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[schemars(rename = "Usage")]
#[non_exhaustive]
pub struct UsageView {
    pub state: UsageState,
    #[serde(flatten)]
    pub counts: CountsView,
}

/// Null is unknown, never zero.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct CountsView {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cache_read_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
    pub cost_usd: Option<f64>,
}

impl From<Counts> for CountsView {
    fn from(counts: Counts) -> Self {
        Self {
            input_tokens: Some(counts.input_tokens),
            output_tokens: Some(counts.output_tokens),
            cache_read_tokens: Some(counts.cache_read_tokens),
            cache_write_tokens: Some(counts.cache_write_tokens),
            cost_usd: counts.cost_usd(),
        }
    }
}

impl From<Usage> for UsageView {
    fn from(Usage { state, counts }: Usage) -> Self {
        let known = state != UsageState::Unknown;
        Self { state, counts: if known { counts.into() } else { CountsView::default() } }
    }
}

impl From<Hold> for HoldView {
    fn from(Hold { code, message, since, actions, remedy, call, .. }: Hold) -> Self {
        Self { code, message, since, actions, remedy, call }
    }
}

/// A run whose records cannot be opened is still shown: that is when it most needs to be.
impl From<RunRecord> for RunView {
    fn from(record: RunRecord) -> Self {
        let request = record.key.clone().and_then(|key| key.open(Slot::Request, &record.request));
        let outcome = match &record.outcome {
            Some(sealed) => record.key.clone().and_then(|key| key.open(Slot::Outcome, sealed)),
            // Only a run that was abandoned without a controller fails with no outcome.
            None => Ok(Outcome {
                result: None,
                error: (record.status == Status::Failed).then(Failure::abandoned),
            }),
        };
        let Outcome { result, error } = outcome.unwrap_or_else(|error| Outcome {
            result: None,
            error: Some(Failure { code: "unreadable".into(), message: error.to_string() }),
        });
        let waiting_on = waiting_on(&record);
        let RunRecord { summary, .. } = record;
        Self {
            id: record.id,
            company: record.company,
            task: record.task,
            agent: record.agent,
            status: record.status,
            session: record.session,
            owner: record.owner.map(|owner| owner.id),
            generation: record.generation,
            runner: summary.runner,
            waiting_on,
            hold: summary.hold.map(Into::into),
            stop: summary.stop,
            result,
            error,
            usage: summary.usage.into(),
            tool_calls: summary.tool_calls,
            metadata: request.map(|request: KeptRequest| request.metadata).unwrap_or_default(),
            created_at: record.created_at,
            started_at: summary.started_at,
            finished_at: record.finished_at,
        }
    }
}

/// The run's owner says what it waits on. This adds what no owner is there to say.
fn waiting_on(record: &RunRecord) -> Option<Waiting> {
    let said = record.summary.waiting.as_ref();
    let since = said.map_or(record.created_at, |said| said.since);
    let waiting = |kind: &str, since, deadline, remedy: &str| Waiting {
        kind: kind.into(),
        since,
        deadline,
        remedy: remedy.into(),
    };
    // What keeps the run that is first in line keeps those behind it. That one may have finished,
    // and then says nothing itself.
    let (hold, owner) = match &record.behind {
        Some(ahead) => (ahead.hold.as_ref(), &ahead.owner),
        None => (record.summary.hold.as_ref().filter(|_| record.parked), &record.owner),
    };
    Some(match (hold, &record.behind, owner) {
        _ if record.status.is_final() => return None,
        (Some(hold), ..) => waiting("operator", hold.since, None, &hold.remedy),
        (_, _, Some(owner)) if owner.silent => {
            let remedy = "Its server has stopped renewing. A peer takes over when the lease ends, \
                          or at once if that server is killed.";
            let since = owner.renewed_at.max(record.created_at);
            waiting("owner", since, Some(owner.expires_at), remedy)
        }
        (_, Some(ahead), _) => {
            let remedy = format!("Its task's earlier run comes first: holdover why {}", ahead.run);
            waiting("queue", record.created_at, None, &remedy)
        }
        (_, _, None) => {
            let remedy = "A ready server claims it. If there is none, start one or end a drain.";
            waiting("owner", since, None, remedy)
        }
        _ if said.is_none() && record.paused => waiting("pause", since, None, PAUSE_REMEDY),
        _ => {
            said.cloned().unwrap_or_else(|| waiting("runner", since, None, "It is being started."))
        }
    })
}

//! The intents and receipts of tool calls.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;

use crate::notice::wake;
use crate::sql::{Params, text_column};
use crate::{AttemptToken, CallId, Fence, RunId, StorageError, Store};

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    strum::EnumString,
    strum::IntoStaticStr,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AttemptState {
    /// The intent is stored, and nothing more.
    Open,
    /// There is a receipt.
    Done,
    /// The caller gave up without learning the outcome.
    Unknown,
    /// The endpoint was not reached, or turned the request away.
    Refused,
    /// Its caller never sent it.
    Unsent,
    /// An operator says that the call has had no effect so far.
    Cleared,
    /// The endpoint says that it did not happen, and that its key is now void.
    Voided,
    /// The controller that the run was imported from may have made it, under a key unknown here.
    Imported,
}
text_column!(AttemptState);

#[derive(Debug, Clone)]
pub struct Attempt {
    pub call: CallId,
    pub number: i32,
    pub tool: String,
    pub state: AttemptState,
    /// Sealed.
    pub outcome: Option<Vec<u8>>,
    pub started_at: Timestamp,
    pub deadline: Timestamp,
    /// By the database's clock.
    pub time_left: Duration,
    /// Its caller has not been marked dead.
    pub caller_live: bool,
}

/// An attempt that is about to be made.
#[derive(Debug, Clone)]
pub struct Intent {
    pub fence: Fence,
    pub call: CallId,
    pub number: i32,
    pub token: AttemptToken,
    pub tool: String,
    pub timeout: Duration,
}

/// The answer to an [`Intent`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Permission {
    /// The intent is stored, and the call may be made.
    Granted,
    /// Another attempt has this number, or the call has a receipt.
    Superseded,
    Fenced,
    Stopped,
    Paused,
    BudgetSpent,
}
text_column!(Permission);

macro_rules! select_attempts {
    ($which:literal) => {
        concat!(
            "SELECT call, attempt, tool, state, outcome, started_at, deadline,
                 greatest(extract(epoch FROM deadline - clock_timestamp()), 0)::float8 AS time_left,
                 EXISTS (SELECT FROM servers WHERE id = caller) AS caller_live
             FROM attempts WHERE ",
            $which
        )
    };
}

impl Store {
    /// Stores an intent under the run's current authority. Safe to repeat after a lost reply.
    pub async fn begin_attempt(&self, intent: &Intent) -> Result<Permission, StorageError> {
        let sql = "WITH head AS (
                SELECT FROM heads WHERE run = $1 AND owner = $2 AND generation = $3 FOR SHARE
            ), authority AS MATERIALIZED (
                SELECT CASE
                    WHEN NOT EXISTS (SELECT FROM head) THEN 'fenced'
                    WHEN EXISTS (SELECT FROM attempts WHERE run = $1 AND call = $4 AND state = 'done')
                        THEN 'superseded'
                    WHEN EXISTS (SELECT FROM stops WHERE run = $1) THEN 'stopped'
                    WHEN is_paused(company, agent) THEN 'paused'
                    WHEN is_budget_spent(company) THEN 'budget_spent'
                END AS refusal FROM runs WHERE id = $1
            ), intent AS (
                INSERT INTO attempts AS a (run, call, attempt, token, tool, caller, deadline)
                SELECT $1, $4, $5, $6, $7, $2, clock_timestamp() + make_interval(secs => $8)
                FROM authority WHERE refusal IS NULL
                ON CONFLICT (run, call, attempt) DO UPDATE SET deadline = excluded.deadline
                WHERE a.token = $6 AND a.state = 'open'
                RETURNING 'granted' AS granted
            )
            SELECT coalesce(refusal, (SELECT granted FROM intent), 'superseded') FROM authority";
        let Intent { fence: Fence { run, owner, generation }, call, number, token, tool, .. } =
            intent;
        let seconds = intent.timeout.as_secs_f64();
        let params: Params = &[run, owner, generation, call, number, token, tool, &seconds];
        Ok(self.requests.one(sql, params).await?.try_get(0)?)
    }

    /// Records how an attempt ended. This is fenced by the attempt, not by the run: a receipt is
    /// accepted however late, and wakes the run if that has changed hands.
    pub async fn end_attempt(
        &self,
        intent: &Intent,
        state: AttemptState,
        outcome: Option<&[u8]>,
    ) -> Result<(), StorageError> {
        // While it wakes nobody, it locks the head. Otherwise a new owner could claim the run and
        // read the attempt just before this commits, and never hear of the receipt.
        let sql = concat!(
            "WITH ended AS (
                UPDATE attempts SET state = $7, outcome = $8
                WHERE run = $1 AND call = $4 AND attempt = $5 AND token = $6
                  AND (state = 'open' OR state <> 'done' AND $7 = 'done')
            ) SELECT ",
            wake!("run"),
            " FROM heads WHERE run = $1 AND NOT EXISTS (
                SELECT FROM heads WHERE run = $1 AND owner = $2 AND generation = $3
                FOR SHARE SKIP LOCKED
            )"
        );
        let Intent { fence: Fence { run, owner, generation }, call, number, token, .. } = intent;
        let state: &str = state.into();
        let params: Params = &[run, owner, generation, call, number, token, &state, &outcome];
        self.requests.query(sql, params).await.map(drop)
    }

    /// Records what an operator says of an attempt whose outcome was unknown. False if it is no
    /// longer unknown.
    pub async fn rule_on_attempt(
        &self,
        run: RunId,
        call: CallId,
        number: i32,
        state: AttemptState,
        outcome: Option<&[u8]>,
    ) -> Result<bool, StorageError> {
        self.settle_attempt(run, call, number, state, Some(state), outcome).await
    }

    /// The same for what a receipt lookup has found, which is no operator's ruling.
    pub async fn record_lookup(
        &self,
        run: RunId,
        call: CallId,
        number: i32,
        state: AttemptState,
        outcome: Option<&[u8]>,
    ) -> Result<bool, StorageError> {
        self.settle_attempt(run, call, number, state, None, outcome).await
    }

    async fn settle_attempt(
        &self,
        run: RunId,
        call: CallId,
        number: i32,
        state: AttemptState,
        ruling: Option<AttemptState>,
        outcome: Option<&[u8]>,
    ) -> Result<bool, StorageError> {
        let sql = concat!(
            "UPDATE attempts SET state = $4, outcome = $5, ruling = $6
             WHERE run = $1 AND call = $2 AND attempt = $3
               AND state IN ('open', 'unknown', 'refused', 'unsent', 'imported')
             RETURNING ",
            wake!("run")
        );
        let (state, ruling): (&str, Option<&str>) = (state.into(), ruling.map(Into::into));
        let params: Params = &[&run, &call, &number, &state, &outcome, &ruling];
        Ok(self.requests.first(sql, params).await?.is_some())
    }

    /// Whether an operator has given `ruling` to an attempt of the run other than this one.
    pub async fn was_ruled_elsewhere(
        &self,
        run: RunId,
        call: CallId,
        number: i32,
        ruling: AttemptState,
    ) -> Result<bool, StorageError> {
        let sql = "SELECT FROM attempts
                   WHERE run = $1 AND (call, attempt) <> ($2, $3) AND ruling = $4 LIMIT 1";
        let ruling: &str = ruling.into();
        Ok(self.requests.first(sql, &[&run, &call, &number, &ruling]).await?.is_some())
    }

    /// In order.
    pub async fn attempts(&self, run: RunId, call: CallId) -> Result<Vec<Attempt>, StorageError> {
        let sql = select_attempts!("run = $1 AND call = $2 ORDER BY attempt");
        self.requests.map(sql, &[&run, &call], attempt_in).await
    }

    pub async fn attempts_of_run(&self, run: RunId) -> Result<Vec<Attempt>, StorageError> {
        let sql = select_attempts!("run = $1 ORDER BY started_at");
        self.requests.map(sql, &[&run], attempt_in).await
    }
}

fn attempt_in(row: &Row) -> Result<Attempt, StorageError> {
    Ok(Attempt {
        call: row.try_get("call")?,
        number: row.try_get("attempt")?,
        tool: row.try_get("tool")?,
        state: row.try_get("state")?,
        outcome: row.try_get("outcome")?,
        started_at: row.try_get("started_at")?,
        deadline: row.try_get("deadline")?,
        time_left: Duration::from_secs_f64(row.try_get("time_left")?),
        caller_live: row.try_get("caller_live")?,
    })
}

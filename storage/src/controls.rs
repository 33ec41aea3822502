//! Controls, which are what people say to a run: steers, resolutions, and answers to its decisions.

use jiff::Timestamp;
use tokio_postgres::Row;

use crate::notice::wake;
use crate::sql::Params;
use crate::{DecisionId, RecordError, RunId, RunKey, StorageError, Store};

/// The most controls that one run takes.
const MAX_CONTROLS: i32 = 1000;
/// How often a control tries for the next number, when others keep taking it first.
const MAX_TRIES: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Posted {
    Accepted,
    /// The run has ended or is stopping, the decision was already answered, or the key is taken.
    Refused,
    TooMany,
}

#[derive(Debug, Clone)]
pub struct DecisionRecord {
    pub id: DecisionId,
    pub run: RunId,
    pub company: String,
    pub key: Result<RunKey, RecordError>,
    pub request: Vec<u8>,
    pub answer: Option<Vec<u8>>,
    pub answered_by: Option<String>,
    /// Whether its run could still act on an answer.
    pub wanted: bool,
    pub created_at: Timestamp,
    pub answered_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Default)]
pub struct DecisionFilter {
    pub company: Option<String>,
    pub run: Option<RunId>,
    pub after: Option<DecisionId>,
}

/// Whether run `r` still listens.
macro_rules! is_listening {
    () => {
        "(r.finished_at IS NULL AND r.status <> 'stopping'
          AND NOT EXISTS (SELECT FROM stops WHERE run = r.id))"
    };
}

/// Appends control `$2` to run `$1` for the row of `$gate`, if it has one. That is a table built on
/// `allowed`, whose column is the control's idempotency key. Two controls that race collide on
/// their number, so a run's owner never sees a later one before an earlier one.
macro_rules! post {
    ($gate:literal) => {
        concat!(
            "WITH next AS (
                SELECT coalesce(max(number), 0) + 1 AS number FROM controls WHERE run = $1
            ), allowed AS (
                SELECT FROM runs r, next WHERE r.id = $1 AND next.number <= $3 AND ",
            is_listening!(),
            "), gate (idempotency_key) AS (",
            $gate,
            "), posted AS (
                INSERT INTO controls (run, number, body, idempotency_key)
                SELECT $1, number, $2, idempotency_key FROM next, gate RETURNING ",
            wake!("run"),
            ") SELECT EXISTS (SELECT FROM posted), number > $3 FROM next"
        )
    };
}

macro_rules! select_decisions {
    ($($which:expr),+) => {
        concat!(
            "SELECT d.id, d.run, d.request, d.answer, d.answered_by, d.created_at, d.answered_at,
                 r.company, r.session, s.key_id, s.wrapped_key, ",
            is_listening!(),
            " AND NOT d.withdrawn AS wanted
             FROM runs r JOIN decisions d ON d.run = r.id JOIN sessions s ON s.id = r.session
             WHERE ($1::text IS NULL OR r.company = $1) AND ",
            $($which),+
        )
    };
}

impl Store {
    pub async fn post_control(&self, run: RunId, control: &[u8]) -> Result<Posted, StorageError> {
        self.post(post!("SELECT NULL::text FROM allowed"), &[&run, &control, &MAX_CONTROLS]).await
    }

    /// The same, unless the run already has a [control with that key](Self::control_with_key).
    pub async fn post_control_once(
        &self,
        run: RunId,
        control: &[u8],
        idempotency_key: &str,
    ) -> Result<Posted, StorageError> {
        let sql = post!(
            "SELECT $4::text FROM allowed
             WHERE NOT EXISTS (SELECT FROM controls WHERE run = $1 AND idempotency_key = $4)"
        );
        self.post(sql, &[&run, &control, &MAX_CONTROLS, &idempotency_key]).await
    }

    /// Still sealed.
    pub async fn control_with_key(
        &self,
        run: RunId,
        idempotency_key: &str,
    ) -> Result<Option<Vec<u8>>, StorageError> {
        let sql = "SELECT body FROM controls WHERE run = $1 AND idempotency_key = $2";
        let row = self.requests.first(sql, &[&run, &idempotency_key]).await?;
        Ok(row.map(|row| row.try_get(0)).transpose()?)
    }

    /// Settles a decision and tells its run, both or neither.
    pub async fn answer_decision(
        &self,
        decision: &DecisionRecord,
        answer: &[u8],
        by: &str,
        control: &[u8],
    ) -> Result<Posted, StorageError> {
        let sql = post!(
            "UPDATE decisions SET answer = $5, answered_by = $6, answered_at = now()
             WHERE id = $4 AND answer IS NULL AND NOT withdrawn AND EXISTS (SELECT FROM allowed)
             RETURNING NULL::text"
        );
        self.post(sql, &[&decision.run, &control, &MAX_CONTROLS, &decision.id, &answer, &by]).await
    }

    async fn post(&self, sql: &str, params: Params<'_>) -> Result<Posted, StorageError> {
        for _ in 0..MAX_TRIES {
            let row = match self.requests.one(sql, params).await {
                Err(StorageError::Conflict) => continue,
                row => row?,
            };
            return Ok(match (row.try_get(0)?, row.try_get(1)?) {
                (true, _) => Posted::Accepted,
                (false, true) => Posted::TooMany,
                (false, false) => Posted::Refused,
            });
        }
        Err(StorageError::Unavailable("too many controls at once".into()))
    }

    /// With `company`, another company's decision is not found.
    pub async fn decision(
        &self,
        id: DecisionId,
        company: Option<&str>,
    ) -> Result<Option<DecisionRecord>, StorageError> {
        let sql = select_decisions!("d.id = $2");
        let row = self.requests.first(sql, &[&company, &id]).await?;
        row.map(|row| self.decision_in(&row)).transpose()
    }

    /// Oldest first. They are found through the unfinished runs, so history costs nothing.
    pub async fn open_decisions(
        &self,
        filter: &DecisionFilter,
        limit: i64,
    ) -> Result<Vec<DecisionRecord>, StorageError> {
        let sql = select_decisions!(
            is_listening!(),
            " AND d.answer IS NULL AND NOT d.withdrawn AND ($2::uuid IS NULL OR r.id = $2)
              AND ($3::uuid IS NULL OR d.id > $3) ORDER BY d.id::text COLLATE \"C\" LIMIT $4"
        );
        let params: Params = &[&filter.company, &filter.run, &filter.after, &limit];
        self.requests.map(sql, params, |row| self.decision_in(row)).await
    }

    fn decision_in(&self, row: &Row) -> Result<DecisionRecord, StorageError> {
        Ok(DecisionRecord {
            id: row.try_get("id")?,
            run: row.try_get("run")?,
            company: row.try_get("company")?,
            key: self.keyring.run_key_in(row)?,
            request: row.try_get("request")?,
            answer: row.try_get("answer")?,
            answered_by: row.try_get("answered_by")?,
            wanted: row.try_get("wanted")?,
            created_at: row.try_get("created_at")?,
            answered_at: row.try_get("answered_at")?,
        })
    }
}

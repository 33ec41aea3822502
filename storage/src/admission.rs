//! Admitting a run: its place on its task, its session, and its first records, in one statement.

use serde::Serialize;

use crate::notice::wake;
use crate::seal::WrappedKey;
use crate::sql::Params;
use crate::{Position, RELEASE, RunId, ServerId, SessionId, Slot, StorageError, Store, TaskId};

/// The most runs that one task may have waiting or under way.
pub const MAX_RUNS_PER_TASK: i64 = 100;

/// The part that holds what a run was admitted with.
pub const SPEC_PART: i32 = 0;

pub struct NewRun<'a, Request, Spec, Log> {
    pub id: RunId,
    pub company: &'a str,
    pub task: &'a str,
    pub agent: &'a str,
    pub idempotency_key: Option<&'a str>,
    /// A run whose fingerprint differs from its task's session's starts a new session.
    pub fingerprint: &'a str,
    /// Those that are to hear of its end.
    pub webhooks: &'a [&'a str],
    /// Kept for good.
    pub request: &'a Request,
    /// Kept while the run needs a controller.
    pub spec: &'a Spec,
    /// The first entry of the run log.
    pub log: &'a Log,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admitted {
    /// The task's first run, which the admitting server owns.
    Owned,
    /// It has no owner yet, and may be claimed once the task's earlier runs are closed.
    Queued,
    /// This run has the same idempotency key.
    Duplicate(RunId),
    BudgetSpent,
    QueueFull,
}

/// Where on its task a new run would go, if nothing changes before it is written.
struct Place {
    task: TaskId,
    number: i32,
    /// The session that the task has now.
    pointer: Option<SessionId>,
    key: WrappedKey,
    history_from: i32,
}

impl Store {
    pub async fn admit(
        &self,
        server: ServerId,
        run: &NewRun<'_, impl Serialize, impl Serialize, impl Serialize>,
    ) -> Result<Admitted, StorageError> {
        // Each lost race means that another run joined the task, so its queue bounds the tries.
        for _ in 0..=MAX_RUNS_PER_TASK {
            let place = match self.find_place(run).await? {
                Ok(place) => place,
                Err(refusal) => return Ok(refusal),
            };
            match self.insert_run(server, run, &place).await {
                Ok(true) if place.number == 1 => return Ok(Admitted::Owned),
                Ok(true) => return Ok(Admitted::Queued),
                Ok(false) | Err(StorageError::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
        Err(StorageError::Unavailable("the task kept changing".into()))
    }

    /// The inner error is the answer to a run that gets no place.
    async fn find_place<A, B, C>(
        &self,
        run: &NewRun<'_, A, B, C>,
    ) -> Result<Result<Place, Admitted>, StorageError> {
        let sql = "SELECT k.id AS wrapping_key, is_budget_spent($1) AS budget_spent,
                       (SELECT id FROM runs WHERE company = $1 AND idempotency_key = $3) AS duplicate,
                       (SELECT count(*) FROM heads WHERE task = t.id) AS unclosed,
                       t.id AS task, coalesce(t.runs, 0) + 1 AS number,
                       s.id AS session, s.fingerprint, s.history_from, s.key_id, s.wrapped_key
                   FROM keys k
                   LEFT JOIN tasks t ON t.company = $1 AND t.name = $2
                   LEFT JOIN sessions s ON s.id = t.session
                   WHERE k.wrapping";
        let row = self.requests.one(sql, &[&run.company, &run.task, &run.idempotency_key]).await?;
        if let Some(earlier) = row.try_get("duplicate")? {
            return Ok(Err(Admitted::Duplicate(earlier)));
        } else if row.try_get("budget_spent")? {
            return Ok(Err(Admitted::BudgetSpent));
        } else if row.try_get::<_, i64>("unclosed")? >= MAX_RUNS_PER_TASK {
            return Ok(Err(Admitted::QueueFull));
        }
        let number = row.try_get("number")?;
        let key = if row.try_get::<_, Option<&str>>("fingerprint")? == Some(run.fingerprint) {
            WrappedKey::from_row(&row)?
        } else {
            let wrapping_key = row.try_get("wrapping_key")?;
            self.keyring.generate(wrapping_key, run.company, SessionId::generate())?
        };
        Ok(Ok(Place {
            task: row.try_get::<_, Option<_>>("task")?.unwrap_or_else(TaskId::generate),
            number,
            pointer: row.try_get("session")?,
            key,
            history_from: row.try_get::<_, Option<_>>("history_from")?.unwrap_or(number),
        }))
    }

    /// False if the task or the keys changed since `place` was found.
    async fn insert_run(
        &self,
        server: ServerId,
        run: &NewRun<'_, impl Serialize, impl Serialize, impl Serialize>,
        place: &Place,
    ) -> Result<bool, StorageError> {
        // The server's row is locked so that it is neither marked dead nor turns idle just
        // before this run lands.
        let sql = concat!(
            "WITH me AS (
                SELECT FROM servers WHERE id = $1 AND busy FOR KEY SHARE
            ), wrapping AS (
                SELECT FROM keys WHERE id = $12 FOR KEY SHARE
            ), task AS (
                INSERT INTO tasks AS t (id, company, name, session, runs)
                SELECT $3, $4, $5, $9, $6 FROM me, wrapping
                ON CONFLICT (company, name) DO UPDATE SET runs = $6, session = $9
                WHERE t.id = $3 AND t.runs = $6 - 1 AND t.session IS NOT DISTINCT FROM $10
                RETURNING id
            ), session AS (
                INSERT INTO sessions (id, task, fingerprint, first_run, history_from, key_id,
                                      wrapped_key)
                SELECT $9, id, $11, $6, $14, $12, $13 FROM task WHERE $9 IS DISTINCT FROM $10
            ), run AS (
                INSERT INTO runs (id, company, task, task_name, number, agent, session,
                                  idempotency_key, request, summary, webhooks)
                SELECT $2, $4, id, $5, $6, $7, $9, $8, $15, jsonb_build_object('release', $18::text),
                    nullif($19::text[], '{}')
                FROM task
            ), head AS (
                INSERT INTO heads (run, task, number, owner, generation, log_marks)
                SELECT $2, id, $6, CASE WHEN $6 = 1 THEN $1 END, ($6 = 1)::int, 1 FROM task
            ), spec AS (
                INSERT INTO parts SELECT $2, 0, $16 FROM task
            ), logged AS (
                INSERT INTO log SELECT $2, 1, 0, $17 FROM task
            )
            SELECT EXISTS (SELECT FROM me), EXISTS (SELECT FROM task), (
                SELECT ",
            wake!("first.run"),
            "FROM (
                    SELECT h.run FROM heads h, task WHERE h.task = task.id ORDER BY h.number LIMIT 1
                ) first
            )"
        );
        let key = self.keyring.run_key(&place.key, run.company, run.id)?;
        let request = key.seal(Slot::Request, run.request);
        let spec = key.seal(Slot::Part(SPEC_PART), run.spec);
        let log = key.seal(Slot::Log(Position { marks: 1, text: 0 }), run.log);
        let WrappedKey { session, key_id, bytes } = &place.key;
        #[rustfmt::skip]
        let params: Params = &[
            &server, &run.id, &place.task, &run.company, &run.task, &place.number, &run.agent,
            &run.idempotency_key, session, &place.pointer, &run.fingerprint, key_id, bytes,
            &place.history_from, &request, &spec, &log, &RELEASE, &run.webhooks,
        ];
        let row = self.requests.one(sql, params).await?;
        if !row.try_get::<_, bool>(0)? {
            return Err(StorageError::Unavailable("this server has lost its lease".into()));
        }
        Ok(row.try_get(1)?)
    }
}

//! Runs that began under another controller. Each arrives whole, with its first checkpoint.

use postgres_types::Json;

use crate::seal::WrappedKey;
use crate::sql::{Params, signed};
use crate::{CallId, Checkpoint, Notice, RunId, RunKey, SessionId, StorageError, Store, TaskId};

/// The fingerprint of an imported run's session. No agent has it, so no run continues that session.
pub(crate) const IMPORTED: &str = "imported";

/// A session that is not stored yet.
pub struct NewSession {
    wrapped: WrappedKey,
    pub key: RunKey,
}

pub struct ImportedRun<'a> {
    /// The run's id under its earlier controller, by which its Runner still goes.
    pub foreign_run: &'a str,
    /// Tells a repeat from another run with that id.
    pub binding: &'a str,
    pub task: &'a str,
    pub agent: &'a str,
    pub webhooks: &'a [&'a str],
    pub session: &'a NewSession,
    pub request: Vec<u8>,
    /// With every part, the spec too.
    pub checkpoint: Checkpoint,
    /// The calls that the earlier controller may have made, and their tools.
    pub uncertain_calls: Vec<(CallId, String)>,
}

impl Store {
    /// The run that `foreign_run` was imported as, and its binding.
    pub async fn imported(
        &self,
        foreign_run: &str,
    ) -> Result<Option<(RunId, String)>, StorageError> {
        // Postgres would refuse the text, and no imported id has one.
        if foreign_run.contains('\0') {
            return Ok(None);
        }
        let sql = "SELECT run, binding FROM imports WHERE foreign_run = $1";
        let read = |row: &tokio_postgres::Row| Ok((row.try_get(0)?, row.try_get(1)?));
        Ok(self.requests.map(sql, &[&foreign_run], read).await?.pop())
    }

    /// `None` if the company has spent its budget.
    pub async fn new_session(
        &self,
        company: &str,
        session: SessionId,
        run: RunId,
    ) -> Result<Option<NewSession>, StorageError> {
        let sql = "SELECT id FROM keys WHERE wrapping AND NOT is_budget_spent($1)";
        let Some(row) = self.requests.first(sql, &[&company]).await? else { return Ok(None) };
        let wrapped = self.keyring.generate(row.try_get(0)?, company, session)?;
        Ok(Some(NewSession { key: self.keyring.run_key(&wrapped, company, run)?, wrapped }))
    }

    /// Stores the run as its task's first, with no owner. [`StorageError::Conflict`] if the task
    /// exists or the run was imported before.
    pub async fn import(&self, run: &ImportedRun<'_>) -> Result<(), StorageError> {
        let sql = "WITH task AS (
                INSERT INTO tasks (id, company, name, session, runs)
                SELECT $2, $3, $4, $5, 1 FROM (SELECT FROM keys WHERE id = $6 FOR KEY SHARE) wrapping
                RETURNING id
            ), session AS (
                INSERT INTO sessions (id, task, fingerprint, first_run, history_from, key_id,
                                      wrapped_key)
                SELECT $5, id, $8, 1, 1, $6, $7 FROM task
            ), import AS (
                INSERT INTO imports (foreign_run, binding, run) SELECT $9, $10, $1 FROM task
            ), run AS (
                INSERT INTO runs (id, company, task, task_name, number, agent, session, request,
                                  status, summary, outcome, tokens, cost_micros, started_at,
                                  finished_at, webhooks)
                SELECT $1, $3, id, $4, 1, $11, $5, $12, $13, $14, $15, $16, $17,
                    ($14::jsonb ->> 'started_at')::timestamptz, CASE WHEN $18 THEN now() END,
                    nullif($35::text[], '{}')
                FROM task
            ), head AS (
                INSERT INTO heads (run, task, number, generation, seq, source_seq, log_marks,
                                   log_text, state)
                SELECT $1, id, 1, $19, $20, $21, $22, $23, $24 FROM task
            ), logged AS (
                INSERT INTO log SELECT $1, $22, $23, $25 FROM task
            ), part AS (
                INSERT INTO parts SELECT $1, p.* FROM task, unnest($26::int[], $27::bytea[]) p
            ), receipt AS (
                INSERT INTO usage_receipts (run, number, counts)
                SELECT $1, u.* FROM task, unnest($28::bigint[], $29::jsonb[]) u
            ), decision AS (
                INSERT INTO decisions (run, id, request)
                SELECT $1, d.* FROM task, unnest($30::uuid[], $31::bytea[]) d
            ), attempt AS (
                INSERT INTO attempts (run, call, attempt, token, tool, caller, state, deadline)
                SELECT $1, call, 1, call, tool, id_or_least(NULL), 'imported', now()
                FROM task, unnest($32::uuid[], $33::text[]) AS c (call, tool)
            )
            SELECT pg_notify(current_schema(), $34) FROM task";
        let ImportedRun { checkpoint, session, .. } = run;
        let Checkpoint { fence, cursors, .. } = checkpoint;
        let view = checkpoint.view.as_deref();
        let view = view.ok_or_else(|| StorageError::Rejected("a new run has no view".into()))?;
        let [tokens, cost, source_seq] = [
            view.summary.usage.counts.tokens(),
            view.summary.usage.counts.cost_micros,
            cursors.source_seq,
        ]
        .map(signed);
        let (parts, bodies) = unzip(&checkpoint.added_parts);
        let (receipts, counts) = unzip(&checkpoint.receipts);
        let counts: Vec<_> = counts.into_iter().map(Json).collect();
        let (decisions, requests) = unzip(&checkpoint.decisions);
        let (calls, tools) = unzip(&run.uncertain_calls);
        let WrappedKey { session: session_id, key_id, bytes } = &session.wrapped;
        #[rustfmt::skip]
        let params: Params = &[
            &fence.run, &TaskId::generate(), &session.key.company(), &run.task, session_id, key_id,
            bytes, &IMPORTED, &run.foreign_run, &run.binding, &run.agent, &run.request,
            &view.status.as_str(), &Json(&view.summary), &view.outcome, &tokens, &cost,
            &view.status.is_final(), &fence.generation, &checkpoint.seq, &source_seq,
            &cursors.log.marks, &cursors.log.text, &checkpoint.state, &checkpoint.log, &parts,
            &bodies, &receipts, &counts, &decisions, &requests, &calls, &tools,
            &Notice::Unowned.payload(), &run.webhooks,
        ];
        let stored = self.requests.first(sql, params).await?;
        stored.map(drop).ok_or_else(|| StorageError::Unavailable("the key was retired".into()))
    }
}

fn unzip<A, B>(rows: &[(A, B)]) -> (Vec<&A>, Vec<&B>) {
    rows.iter().map(|(first, second)| (first, second)).unzip()
}

//! The bounded reads behind the readiness report. None takes a lock or loads a payload.

use postgres_types::Json;
use serde::Deserialize;
use tokio_postgres::Row;

use crate::import::IMPORTED;
use crate::seal::WrappedKey;
use crate::{
    Candidate, Lineage, RecordError, RunId, RunKey, Status, StorageError, Store, Summary, TaskId,
};

/// The most sealed state that one page reads, besides its last run's.
const PAGE_BYTES: i64 = 8 * 1024 * 1024;

/// A run that still needs a controller, without its parts' bodies.
#[derive(Debug)]
pub struct ActiveRun {
    pub run: RunId,
    pub seq: i64,
    pub key: Result<RunKey, RecordError>,
    pub state: Option<Vec<u8>>,
    pub parts: Vec<i32>,
    pub parked: bool,
    pub status: Status,
    pub summary: Summary,
    pub stop_requested: bool,
    /// Tool calls with an intent and nothing more.
    pub open_attempts: i64,
}

/// A task with a session and no run under way.
#[derive(Debug)]
pub struct RetainedSession {
    /// As its next run would have it.
    pub lineage: Lineage,
    pub key: Result<(), RecordError>,
    /// Newest first, up to the first that reached a turn or has a snapshot.
    pub candidates: Vec<Candidate>,
}

#[derive(Deserialize)]
struct CandidateRow(RunId, i32, bool, Option<String>);

impl Store {
    /// Up to `limit` heads in the order of their ids, and the last of them if there are more.
    pub async fn active_runs(
        &self,
        after: Option<RunId>,
        limit: i64,
    ) -> Result<(Vec<ActiveRun>, Option<RunId>), StorageError> {
        let sql =
            "SELECT h.run, h.fits, h.seq, h.parked, CASE WHEN h.fits THEN h.state END AS state,
                       r.company, r.session, r.status, r.summary, s.key_id, s.wrapped_key,
                       ARRAY(SELECT part FROM parts WHERE run = h.run) AS parts,
                       EXISTS (SELECT FROM stops WHERE run = h.run) AS stop_requested,
                       (SELECT count(*) FROM attempts WHERE run = h.run AND state = 'open')
                           AS open_attempts
                   FROM (
                       SELECT *, count(*) OVER earlier < $2
                           AND coalesce(sum(length(state)) OVER earlier, 0) < $3 AS fits
                       FROM heads WHERE run > id_or_least($1)
                       WINDOW earlier AS
                           (ORDER BY run ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                       ORDER BY run LIMIT $2 + 1
                   ) h JOIN runs r ON r.id = h.run JOIN sessions s ON s.id = r.session
                   ORDER BY h.run";
        let mut runs: Vec<ActiveRun> = Vec::new();
        for row in self.requests.query(sql, &[&after, &limit, &PAGE_BYTES]).await? {
            if !row.try_get::<_, bool>("fits")? {
                let last = runs.last().map(|active| active.run);
                return Ok((runs, last));
            }
            runs.push(ActiveRun {
                run: row.try_get("run")?,
                seq: row.try_get("seq")?,
                key: self.keyring.run_key_in(&row)?,
                state: row.try_get("state")?,
                parts: row.try_get("parts")?,
                parked: row.try_get("parked")?,
                status: row.try_get("status")?,
                summary: row.try_get::<_, Json<_>>("summary")?.0,
                stop_requested: row.try_get("stop_requested")?,
                open_attempts: row.try_get("open_attempts")?,
            });
        }
        Ok((runs, None))
    }

    /// Looks at `limit` tasks, and gives the last of them if there are more. `window` is how far
    /// back a run looks for its source.
    pub async fn retained_sessions(
        &self,
        after: Option<TaskId>,
        limit: i64,
        window: i64,
    ) -> Result<(Vec<RetainedSession>, Option<TaskId>), StorageError> {
        let sql = "SELECT t.id AS task, t.company, t.runs, s.id AS session, s.first_run,
                       s.history_from, s.key_id, s.wrapped_key, (
                           SELECT coalesce(jsonb_agg(
                               jsonb_build_array(id, number, progressed, envelope) ORDER BY number DESC
                           ), '[]') FROM (
                               SELECT r.id, r.number, r.started_at IS NOT NULL AS progressed,
                                   p.envelope, bool_or(r.started_at IS NOT NULL OR p.run IS NOT NULL)
                                   OVER (ORDER BY r.number DESC
                                         ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS passed
                               FROM runs r LEFT JOIN snapshots p ON p.run = r.id
                               WHERE r.task = t.id AND r.number >= s.first_run
                                 AND r.number > t.runs - $3::bigint
                           ) newest WHERE passed IS NOT TRUE
                       ) AS candidates
                   FROM (SELECT * FROM tasks WHERE id > id_or_least($1) ORDER BY id LIMIT $2::bigint + 1) t
                   LEFT JOIN sessions s ON s.id = t.session AND s.fingerprint <> $4
                       AND NOT EXISTS (SELECT FROM heads WHERE task = t.id)
                   ORDER BY t.id";
        let mut rows = self.requests.query(sql, &[&after, &limit, &window, &IMPORTED]).await?;
        let more = rows.len() as i64 > limit;
        rows.truncate(limit as usize);
        let next = rows.last().filter(|_| more).map(|row| row.try_get("task")).transpose()?;
        let retained = rows.iter().filter_map(|row| self.retained_in(row).transpose());
        Ok((retained.collect::<Result<_, _>>()?, next))
    }

    fn retained_in(&self, row: &Row) -> Result<Option<RetainedSession>, StorageError> {
        let Some(session) = row.try_get("session")? else { return Ok(None) };
        let Json(candidates): Json<Vec<_>> = row.try_get("candidates")?;
        let candidate = |CandidateRow(run, number, progressed, envelope)| Candidate {
            run,
            number,
            progressed,
            envelope,
        };
        let wrapped = WrappedKey::from_row(row)?;
        Ok(Some(RetainedSession {
            lineage: Lineage {
                session,
                number: row.try_get::<_, i32>("runs")? + 1,
                first_run: row.try_get("first_run")?,
                history_from: row.try_get("history_from")?,
            },
            key: self.keyring.unwrap(&wrapped, row.try_get("company")?).map(drop),
            candidates: candidates.into_iter().map(candidate).collect(),
        }))
    }
}

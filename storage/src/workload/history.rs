//! Finished runs in bulk, as they would have been left one by one.

use postgres_types::{Json, ToSql};

use crate::sql::{Column, columns};
use crate::{
    Position, RunId, RunKey, SessionId, Status, StorageError, Store, StoredSnapshot, Summary,
    TaskId,
};

/// Small enough for a request connection's deadline.
const BATCH: usize = 500;

/// The only run of a task of its own. Content arrives sealed.
pub struct PastRun {
    pub status: Status,
    pub summary: Summary,
    pub request: Vec<u8>,
    pub outcome: Vec<u8>,
    /// The whole run log, and where it ends.
    pub log: (Position, Vec<u8>),
    pub snapshot: StoredSnapshot,
}

impl Store {
    /// `make` gets each run's index, id, session and key.
    pub async fn seed_history(
        &self,
        (company, agent, fingerprint): (&str, &str, &str),
        count: usize,
        make: impl Fn(usize, RunId, SessionId, &RunKey) -> PastRun,
    ) -> Result<(), StorageError> {
        let sql = "WITH past AS (
                SELECT * FROM unnest($5::uuid[], $6::uuid[], $7::uuid[], $8::bytea[], $9::text[],
                    $10::jsonb[], $11::bytea[], $12::bytea[], $13::bigint[], $14::bigint[],
                    $15::bytea[], $16::text[], $17::bytea[])
                AS p (run, task, session, wrapped_key, status, summary, request, outcome, marks,
                      text, log, envelope, snapshot)
            ), task AS (
                INSERT INTO tasks (id, company, name, session, runs)
                SELECT task, $1, run::text, session, 1 FROM past
            ), session AS (
                INSERT INTO sessions (id, task, fingerprint, first_run, history_from, key_id,
                                      wrapped_key)
                SELECT session, task, $3, 1, 1, $4, wrapped_key FROM past
            ), logged AS (
                INSERT INTO log (run, marks, text, body) SELECT run, marks, text, log FROM past
            ), snapshot AS (
                INSERT INTO snapshots (run, envelope, body) SELECT run, envelope, snapshot FROM past
            )
            INSERT INTO runs (id, company, task, task_name, number, agent, session, request, status,
                              summary, outcome, generation, started_at, finished_at)
            SELECT run, $1, task, run::text, 1, $2, session, request, status, summary, outcome, 1,
                now(), now()
            FROM past";
        let wrapping = self.requests.one("SELECT id FROM keys WHERE wrapping", &[]).await?;
        let key_id: &str = wrapping.try_get(0)?;
        for first in (0..count).step_by(BATCH) {
            let mut rows = Vec::new();
            for index in first..count.min(first + BATCH) {
                let (run, session) = (RunId::generate(), SessionId::generate());
                let wrapped = self.keyring.generate(key_id, company, session)?;
                let past =
                    make(index, run, session, &self.keyring.run_key(&wrapped, company, run)?);
                rows.push((run, wrapped, past));
            }
            let arrays = columns!(
                rows.iter(),
                |(run, wrapped, past)| run,
                TaskId::generate(),
                wrapped.session,
                &wrapped.bytes,
                past.status.as_str(),
                Json(&past.summary),
                &past.request,
                &past.outcome,
                past.log.0.marks,
                past.log.0.text,
                &past.log.1,
                &past.snapshot.envelope,
                &past.snapshot.body,
            );
            let mut params: Vec<&(dyn ToSql + Sync)> =
                vec![&company, &agent, &fingerprint, &key_id];
            params.extend(arrays.iter().map(|array| &**array as &(dyn ToSql + Sync)));
            self.requests.query(sql, &params).await?;
        }
        Ok(())
    }
}

//! Finding and deleting what no run can need any more.
//!
//! Each reason to delete, once true, stays true: a head never comes back, and a task's pointer
//! never returns to a session that it has left. So finding and deleting need no common lock, and
//! every writer of these rows is fenced by a head that is gone.

use std::time::Duration;

use tokio_postgres::Row;

use crate::{RunId, SessionId, StorageError, Store};

/// Keeps the arithmetic inside Postgres's range.
const OLDEST: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);

/// A stretch of runs, in the order of their ids.
#[derive(Debug, Clone, Copy)]
pub struct Sweep {
    pub after: Option<RunId>,
    pub limit: i64,
    /// Runs that finished more recently are left alone.
    pub min_age: Duration,
}

/// What could go of one run. All is false for a run that is young or not closed.
#[derive(Debug, Clone, Copy)]
pub struct Leftovers {
    pub run: RunId,
    pub session: SessionId,
    /// It has a snapshot that no run will continue from.
    pub snapshot: bool,
    pub controls: bool,
    /// It is the last run of a session that cannot be continued, and is not marked as swept.
    pub ends_session: bool,
    /// Its task was reset since, so it is in no run's history, and no webhook is owed it.
    pub forgotten: bool,
    /// It is the last run of a task that is taken to be reset, but is not.
    pub awaits_reset: bool,
}

/// The runs of a [`Sweep`], which is `$1` to `$3`.
macro_rules! page {
    () => {
        "(SELECT id, task, number, session, finished_at FROM runs
          WHERE id > id_or_least($1) ORDER BY id LIMIT $2)"
    };
}

/// Whether task `t` has a session, and nothing has happened on it for `$3`.
macro_rules! is_idle {
    () => {
        "(t.session IS NOT NULL AND NOT EXISTS (SELECT FROM heads WHERE task = t.id) AND EXISTS (
            SELECT FROM runs WHERE task = t.id AND number = t.runs
              AND finished_at <= now() - make_interval(secs => $3)
        ))"
    };
}

impl Sweep {
    fn seconds(&self) -> f64 {
        self.min_age.min(OLDEST).as_secs_f64()
    }
}

impl Store {
    /// One for each run of the sweep. With `as_if_reset`, idle tasks count as reset, which is only
    /// good for a dry run. `window` is how far back a run looks for its source.
    pub async fn leftovers(
        &self,
        sweep: Sweep,
        window: i64,
        as_if_reset: bool,
    ) -> Result<Vec<Leftovers>, StorageError> {
        let sql = concat!(
            "SELECT r.id AS run, r.session,
                 old AND EXISTS (SELECT FROM snapshots WHERE run = r.id) AND (ended OR EXISTS (
                     SELECT FROM runs n JOIN snapshots s ON s.run = n.id
                     WHERE n.task = r.task AND n.number > r.number AND n.number <= r.number + $4::bigint
                       AND n.session = r.session AND NOT EXISTS (SELECT FROM heads WHERE run = n.id)
                 )) AS snapshot,
                 old AND EXISTS (SELECT FROM controls WHERE run = r.id) AS controls,
                 old AND ended AND NOT EXISTS (
                     SELECT FROM runs WHERE task = r.task AND number = r.number + 1
                       AND session = r.session
                 ) AND (SELECT swept FROM sessions WHERE id = r.session) IS NOT TRUE AS ends_session,
                 old AND NOT EXISTS (
                     SELECT FROM sessions WHERE id = ANY (wanted) AND history_from <= r.number
                 ) AND NOT EXISTS (SELECT FROM deliveries WHERE run = r.id) AS forgotten,
                 reset AND r.number = t.runs AS awaits_reset
             FROM ",
            page!(),
            " r JOIN tasks t ON t.id = r.task,
             LATERAL (SELECT $5 AND ",
            is_idle!(),
            " AS reset OFFSET 0) assumed,
             LATERAL (
                 SELECT coalesce(r.finished_at <= now() - make_interval(secs => $3), false)
                         AND NOT EXISTS (SELECT FROM heads WHERE run = r.id) AS old,
                     ARRAY(
                         SELECT t.session WHERE t.session IS NOT NULL AND NOT reset
                         UNION ALL
                         SELECT (SELECT session FROM runs WHERE id = h.run)
                         FROM heads h WHERE h.task = t.id
                     ) AS wanted
                 OFFSET 0
             ) facts,
             LATERAL (SELECT r.session <> ALL (wanted) AS ended) session
             ORDER BY r.id"
        );
        let read = |row: &Row| {
            Ok(Leftovers {
                run: row.try_get("run")?,
                session: row.try_get("session")?,
                snapshot: row.try_get("snapshot")?,
                controls: row.try_get("controls")?,
                ends_session: row.try_get("ends_session")?,
                forgotten: row.try_get("forgotten")?,
                awaits_reset: row.try_get("awaits_reset")?,
            })
        };
        let (Sweep { after, limit, .. }, seconds) = (sweep, sweep.seconds());
        self.requests.map(sql, &[&after, &limit, &seconds, &window, &as_if_reset], read).await
    }

    /// Resets the idle tasks of the sweep's runs, and gives their number. An admission that gets
    /// the task's row first changes its `runs`, and so keeps its session.
    pub async fn reset_idle_tasks(&self, sweep: Sweep) -> Result<usize, StorageError> {
        let sql = concat!(
            "UPDATE tasks t SET session = NULL WHERE t.id = ANY (ARRAY(SELECT task FROM ",
            page!(),
            " r)) AND ",
            is_idle!(),
            " RETURNING t.id"
        );
        Ok(self.requests.query(sql, &[&sweep.after, &sweep.limit, &sweep.seconds()]).await?.len())
    }

    /// Notes that nothing of an ended session is left in its environment, which is not asked again.
    pub async fn mark_swept(&self, session: SessionId) -> Result<(), StorageError> {
        let sql = "UPDATE sessions SET swept = true WHERE id = $1";
        self.requests.query(sql, &[&session]).await.map(drop)
    }

    /// Deletes what [`Self::leftovers`] found. Of `whole` runs nothing stays but their share in
    /// their companies' totals.
    pub async fn delete_leftovers(
        &self,
        found: &[Leftovers],
        whole: &[RunId],
    ) -> Result<(), StorageError> {
        let sql = "WITH snapshot AS (DELETE FROM snapshots WHERE run = ANY ($1)),
                       control AS (DELETE FROM controls WHERE run = ANY ($2)),
                       logged AS (DELETE FROM log WHERE run = ANY ($3)),
                       receipt AS (DELETE FROM usage_receipts WHERE run = ANY ($3)),
                       attempt AS (DELETE FROM attempts WHERE run = ANY ($3)),
                       decision AS (DELETE FROM decisions WHERE run = ANY ($3)),
                       stop AS (DELETE FROM stops WHERE run = ANY ($3)),
                       import AS (DELETE FROM imports WHERE run = ANY ($3))
                   DELETE FROM runs WHERE id = ANY ($3)";
        let with = |has: fn(&&Leftovers) -> bool| -> Vec<_> {
            found.iter().filter(has).map(|leftovers| leftovers.run).collect()
        };
        let (snapshots, controls) = (with(|it| it.snapshot), with(|it| it.controls));
        if snapshots.is_empty() && controls.is_empty() && whole.is_empty() {
            return Ok(());
        }
        self.requests.query(sql, &[&snapshots, &controls, &whole]).await.map(drop)
    }

    /// A sweep from where the last start-up's ended. `None` if even the first run is too young.
    pub async fn resume_sweep(
        &self,
        limit: i64,
        min_age: Duration,
    ) -> Result<Option<Sweep>, StorageError> {
        let sql = "SELECT (SELECT last_run FROM sweep WHERE only_row)
                   FROM (SELECT created_at FROM runs ORDER BY id LIMIT 1) first
                   WHERE created_at <= now() - make_interval(secs => $1)";
        let sweep = Sweep { after: None, limit, min_age };
        let read = |row: &Row| Ok(Sweep { after: row.try_get(0)?, ..sweep });
        // A server that starts opens this connection anyway.
        Ok(self.liveness.map(sql, &[&sweep.seconds()], read).await?.pop())
    }

    pub async fn set_sweep_position(&self, after: Option<RunId>) -> Result<(), StorageError> {
        let sql = "INSERT INTO sweep (last_run) VALUES ($1)
                   ON CONFLICT (only_row) DO UPDATE SET last_run = $1";
        self.requests.query(sql, &[&after]).await.map(drop)
    }
}

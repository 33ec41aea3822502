//! What a task's earlier runs have left for its next one.

use tokio_postgres::Row;

use crate::notice::wake;
use crate::{RunId, RunKey, StorageError, Store};

/// An earlier run, without its snapshot's payload.
#[derive(Debug, Clone)]
pub struct Candidate {
    pub run: RunId,
    pub number: i32,
    /// It reached its turn, so the provider's session may have moved on.
    pub progressed: bool,
    pub envelope: Option<String>,
}

/// Selects the runs of `$1`'s task that are numbered from `$2` up to its own, newest first.
macro_rules! earlier_runs {
    ($columns:literal, $join:literal) => {
        concat!(
            "SELECT r.id AS run, ",
            $columns,
            " FROM runs me, LATERAL (
                SELECT * FROM runs WHERE task = me.task AND number >= $2 AND number < me.number
                ORDER BY number DESC LIMIT $3
            ) r ",
            $join,
            " WHERE me.id = $1 ORDER BY r.number DESC"
        )
    };
}

impl Store {
    /// The runs that `run` could continue from, newest first.
    pub async fn candidates(
        &self,
        run: RunId,
        from_number: i32,
        limit: i64,
    ) -> Result<Vec<Candidate>, StorageError> {
        let sql = earlier_runs!(
            "r.number, r.started_at IS NOT NULL AS progressed, s.envelope",
            "LEFT JOIN snapshots s ON s.run = r.id"
        );
        let read = |row: &Row| {
            Ok(Candidate {
                run: row.try_get("run")?,
                number: row.try_get("number")?,
                progressed: row.try_get("progressed")?,
                envelope: row.try_get("envelope")?,
            })
        };
        self.requests.map(sql, &[&run, &from_number, &limit], read).await
    }

    /// Still sealed.
    pub async fn snapshot(&self, run: RunId) -> Result<Option<Vec<u8>>, StorageError> {
        let sql = "SELECT body FROM snapshots WHERE run = $1";
        Ok(self.requests.map(sql, &[&run], |row| Ok(row.try_get(0)?)).await?.pop())
    }

    /// The earlier runs that reached a turn, with keys to their logs. One whose key cannot be had
    /// is left out.
    pub async fn history(
        &self,
        run: RunId,
        from_number: i32,
        limit: i64,
    ) -> Result<Vec<(RunId, RunKey)>, StorageError> {
        let sql = earlier_runs!(
            "r.company, r.session, s.key_id, s.wrapped_key",
            "JOIN sessions s ON s.id = r.session AND r.started_at IS NOT NULL"
        );
        let read =
            |row: &Row| Ok(Some(row.try_get("run")?).zip(self.keyring.run_key_in(row)?.ok()));
        let runs = self.requests.map(sql, &[&run, &from_number, &limit], read).await?;
        Ok(runs.into_iter().flatten().collect())
    }

    /// Clears a task's session pointer. Only an admission sets it, so no run that ends later can
    /// bring it back. False if there is no such task.
    pub async fn reset_task(&self, company: &str, task: &str) -> Result<bool, StorageError> {
        let sql = concat!(
            "UPDATE tasks t SET session = NULL WHERE company = $1 AND name = $2
             RETURNING (SELECT ",
            wake!("first.run"),
            " FROM (SELECT run FROM heads WHERE task = t.id ORDER BY number LIMIT 1) first)"
        );
        Ok(self.requests.first(sql, &[&company, &task]).await?.is_some())
    }
}

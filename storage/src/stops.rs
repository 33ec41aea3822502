//! Stop requests. Each is a row, so no takeover can lose one.

use postgres_types::ToSql;
use tokio_postgres::Row;

use crate::{Notice, RunFilter, RunId, Status, Stop, StorageError, Store};

#[derive(Debug, Clone)]
pub struct StopRequest {
    pub by: String,
    pub reason: Option<String>,
    pub force: bool,
}

impl Store {
    /// Asks every unfinished run that matches to stop, and gives their number. A repeat keeps the
    /// first request's author and reason, and can only add force.
    pub async fn request_stop(
        &self,
        filter: &RunFilter,
        request: &StopRequest,
    ) -> Result<usize, StorageError> {
        let notice = filter.id.map_or(Notice::WakeAll, |run| Notice::Wake { run }).payload();
        let mut params: Vec<&(dyn ToSql + Sync)> =
            vec![&request.force, &request.by, &request.reason, &notice];
        let condition = filter.condition(&mut params);
        // A queued run that was never claimed has done nothing, so it is stopped here and now.
        // Its head stays in line, in case a warm Runner is already on its way to it.
        let sql = format!(
            "WITH target AS MATERIALIZED (
                SELECT r.id FROM runs r WHERE r.finished_at IS NULL AND {condition} ORDER BY r.id
            ), requested AS (
                INSERT INTO stops (run, force, requested_by, reason)
                SELECT id, $1, $2, $3 FROM target
                ON CONFLICT (run) DO UPDATE SET force = true WHERE $1 AND NOT stops.force
            ), untouched AS MATERIALIZED (
                SELECT t.id FROM target t, LATERAL (
                    SELECT FROM heads WHERE run = t.id AND generation = 0
                    FOR NO KEY UPDATE SKIP LOCKED
                ) head
            ), stopped AS (
                UPDATE runs r SET status = 'stopped', finished_at = now()
                FROM untouched WHERE r.id = untouched.id
            )
            SELECT t.id, h.parked, pg_notify(current_schema(), $4)
            FROM target t JOIN heads h ON h.run = t.id"
        );
        let read = |row: &Row| Ok((row.try_get::<_, RunId>(0)?, row.try_get::<_, bool>(1)?));
        let runs = self.requests.map(&sql, &params, read).await?;
        for (run, _) in runs.iter().filter(|(_, parked)| *parked) {
            self.abandon(*run, Status::Stopped).await?;
        }
        Ok(runs.len())
    }
}

/// From the columns of `stops`, which are null where there is no request.
pub(crate) fn stop_in(row: &Row) -> Result<Option<Stop>, StorageError> {
    let Some(by) = row.try_get("requested_by")? else { return Ok(None) };
    Ok(Some(Stop {
        by,
        reason: row.try_get("reason")?,
        force: row.try_get("force")?,
        requested_at: row.try_get("requested_at")?,
    }))
}

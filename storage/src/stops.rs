//! Stop requests. Each is a row, so no takeover can lose one.

use tokio_postgres::Row;

use crate::sql::ParamList;
use crate::{Notice, RunFilter, Stop, StorageError, Store};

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
        let unowned = Notice::Unowned.payload();
        let mut params: ParamList =
            vec![&request.force, &request.by, &request.reason, &notice, &unowned];
        let condition = filter.condition(&mut params);
        // A queued run that was never claimed has done nothing, so it is stopped here and now.
        // Its head stays in line, in case a warm Runner is already on its way to it. A parked run
        // has no controller to stop it, so it is abandoned.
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
            ), abandoned AS (
                UPDATE heads h SET parked = false, abandoned = true
                FROM target t WHERE h.run = t.id AND h.parked
                RETURNING t.id, pg_notify(current_schema(), $5)
            ), stopped AS (
                UPDATE runs r
                SET status = 'stopped', finished_at = now(), summary = summary - 'hold' - 'waiting'
                FROM (SELECT id FROM untouched UNION SELECT id FROM abandoned) ended
                WHERE r.id = ended.id AND r.finished_at IS NULL
            )
            SELECT pg_notify(current_schema(), $4) FROM target"
        );
        Ok(self.requests.query(&sql, &params).await?.len())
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

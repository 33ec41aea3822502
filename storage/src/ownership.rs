//! Taking runs, giving them up, and closing them for good.

use postgres_types::Json;

use crate::{Fence, Hold, Notice, RunId, ServerId, Status, StorageError, Store};

/// Whether head `h` may be claimed: it has no owner, and is first in line on its task.
macro_rules! is_unowned {
    () => {
        "NOT h.parked AND NOT EXISTS (SELECT FROM servers s WHERE s.id = h.owner)
         AND NOT EXISTS (SELECT FROM heads e WHERE e.task = h.task AND e.number < h.number)"
    };
}
pub(crate) use is_unowned;

/// Claims for `$1` the heads that `$pick` selects. The generation is compared again under the row
/// lock, so two claimers cannot both win, and the claimer's own row is locked so that it is neither
/// marked dead nor turns idle meanwhile.
macro_rules! claim {
    ($($pick:expr),+) => {
        concat!(
            "WITH me AS (
                SELECT FROM servers WHERE id = $1 AND busy FOR KEY SHARE
            ), picked AS MATERIALIZED (
                SELECT h.run, h.generation FROM heads h WHERE EXISTS (SELECT FROM me) AND ",
            $($pick),+,
            "), locked AS MATERIALIZED (
                SELECT p.run FROM picked p, LATERAL (
                    SELECT FROM heads h WHERE h.run = p.run AND h.generation = p.generation
                    FOR NO KEY UPDATE SKIP LOCKED
                ) unchanged
            )
            UPDATE heads h SET owner = $1, generation = h.generation + 1
            FROM locked WHERE h.run = locked.run RETURNING h.run"
        )
    };
}

fn run_id(row: &tokio_postgres::Row) -> Result<RunId, StorageError> {
    Ok(row.try_get(0)?)
}

impl Store {
    /// How many runs could be claimed. Takes no lock.
    pub async fn count_unowned(&self) -> Result<i64, StorageError> {
        let sql = concat!("SELECT count(*) FROM heads h WHERE ", is_unowned!());
        Ok(self.liveness.one(sql, &[]).await?.try_get(0)?)
    }

    /// Claims up to `limit` runs. Each server goes through them in an order of its own, so that
    /// peers which claim at once seldom meet.
    pub async fn claim_some(&self, me: ServerId, limit: i64) -> Result<Vec<RunId>, StorageError> {
        let sql = claim!(is_unowned!(), " ORDER BY uuid_hash_extended(h.run, $3) LIMIT $2");
        self.liveness.map(sql, &[&me, &limit, &me.lock_key()], run_id).await
    }

    /// Claims those of `runs` that have no owner and are first in line.
    pub async fn claim(&self, me: ServerId, runs: &[RunId]) -> Result<Vec<RunId>, StorageError> {
        let sql = claim!("h.run = ANY ($2) AND ", is_unowned!());
        self.requests.map(sql, &[&me, &runs], run_id).await
    }

    /// Claims again, under a new generation, the runs of this server that it is not driving: their
    /// actors died, or a claim's reply was lost.
    pub async fn reclaim(
        &self,
        me: ServerId,
        driven: &[RunId],
    ) -> Result<Vec<RunId>, StorageError> {
        let sql = claim!("h.owner = $1 AND h.run NOT IN (SELECT unnest($2::uuid[]))");
        self.liveness.map(sql, &[&me, &driven], run_id).await
    }

    /// Gives up whatever this server still owns, and tells the peers.
    pub async fn release_all(&self, me: ServerId) -> Result<(), StorageError> {
        let sql = "WITH released AS (UPDATE heads SET owner = NULL WHERE owner = $1)
                   SELECT pg_notify(current_schema(), $2)";
        self.liveness.query(sql, &[&me, &Notice::Unowned.payload()]).await.map(drop)
    }

    /// Holds a run whose checkpoint cannot be used, and leaves that checkpoint as it is. Nobody
    /// claims a parked run.
    pub async fn park(&self, fence: Fence, hold: &Hold) -> Result<(), StorageError> {
        let sql = "WITH head AS (
                       UPDATE heads SET parked = true, owner = NULL
                       WHERE run = $1 AND owner = $2 AND generation = $3 RETURNING run
                   )
                   UPDATE runs r
                   SET status = CASE WHEN finished_at IS NULL THEN 'held' ELSE status END,
                       summary = summary || jsonb_build_object('hold', $4::jsonb)
                   FROM head WHERE r.id = head.run";
        let Fence { run, owner, generation } = fence;
        self.requests.query(sql, &[&run, &owner, &generation, &Json(hold)]).await.map(drop)
    }

    /// Lets a parked run be claimed again.
    pub async fn unpark(&self, run: RunId) -> Result<(), StorageError> {
        let sql = "UPDATE heads SET parked = false WHERE run = $1 AND parked
                   RETURNING pg_notify(current_schema(), $2)";
        self.requests.query(sql, &[&run, &Notice::Unowned.payload()]).await.map(drop)
    }

    /// Deletes a finished run's checkpoint, and adds its usage to its company's totals. Gives its
    /// task's next run.
    pub async fn close(&self, fence: Fence) -> Result<Option<RunId>, StorageError> {
        let sql = "WITH head AS (
                DELETE FROM heads WHERE run = $1 AND owner = $2 AND generation = $3
                RETURNING run, generation
            ), emptied AS (
                DELETE FROM parts USING head WHERE parts.run = head.run
            ), run AS (
                UPDATE runs r SET generation = head.generation FROM head WHERE r.id = head.run
                RETURNING company, tokens, cost_micros,
                    started_at IS NOT NULL AND summary #>> '{usage,state}' <> 'complete' AS incomplete
            )
            INSERT INTO companies AS c (name, tokens, cost_micros, incomplete_runs)
            SELECT company, tokens, cost_micros, coalesce(incomplete::int, 0) FROM run
            ON CONFLICT (name) DO UPDATE SET
                tokens = c.tokens + excluded.tokens,
                cost_micros = c.cost_micros + excluded.cost_micros,
                incomplete_runs = c.incomplete_runs + excluded.incomplete_runs";
        let Fence { run, owner, generation } = fence;
        let _turn = self.closes.acquire().await;
        self.requests.query(sql, &[&run, &owner, &generation]).await?;
        // Read after the commit. An admission claims after its own, so one of the two sees the other.
        let sql = "SELECT n.run FROM runs r, LATERAL (
                SELECT run FROM heads WHERE task = r.task AND number > r.number
                ORDER BY number LIMIT 1
            ) n WHERE r.id = $1";
        Ok(self.requests.map(sql, &[&run], run_id).await?.pop())
    }

    /// Ends a parked run, which has no controller to do that, with `status` if it is unfinished.
    pub async fn abandon(&self, run: RunId, status: Status) -> Result<(), StorageError> {
        let sql = "WITH head AS (
                UPDATE heads SET parked = false, abandoned = true WHERE run = $1 AND parked
                RETURNING run
            )
            UPDATE runs r
            SET summary = summary - 'hold' - 'waiting', finished_at = coalesce(finished_at, now()),
                status = CASE WHEN finished_at IS NULL THEN $2 ELSE status END
            FROM head WHERE r.id = head.run RETURNING pg_notify(current_schema(), $3)";
        let unowned = Notice::Unowned.payload();
        self.requests.query(sql, &[&run, &status.as_str(), &unowned]).await.map(drop)
    }
}

//! Runs as readers see them.

use jiff::Timestamp;
use postgres_types::Json;
use tokio_postgres::Row;

use crate::filter::STATUS;
use crate::sql::ParamList;
use crate::stops::stop_in;
use crate::{
    Counts, Generation, Hold, RecordError, RunFilter, RunId, RunKey, ServerId, SessionId, Status,
    StorageError, Store, Summary,
};

#[derive(Debug, Clone)]
pub struct RunRecord {
    pub id: RunId,
    pub company: String,
    pub task: String,
    pub agent: String,
    pub session: SessionId,
    pub status: Status,
    /// With a Stop that the run's owner has not read yet.
    pub summary: Summary,
    pub generation: Generation,
    pub owner: Option<Owner>,
    /// Held with no controller, because its checkpoint cannot be used.
    pub parked: bool,
    /// Unfinished, and under a pause.
    pub paused: bool,
    pub behind: Option<Behind>,
    pub key: Result<RunKey, RecordError>,
    pub request: Vec<u8>,
    pub outcome: Option<Vec<u8>>,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

/// The run that is first in line on a task, as a later one sees it.
#[derive(Debug, Clone)]
pub struct Behind {
    pub run: RunId,
    pub owner: Option<Owner>,
    /// If it has finished, and is held all the same.
    pub hold: Option<Hold>,
}

#[derive(Debug, Clone)]
pub struct Owner {
    pub id: ServerId,
    pub address: String,
    pub renewed_at: Timestamp,
    pub expires_at: Timestamp,
    /// It has let half its lease go by without renewing.
    pub silent: bool,
}

#[derive(Debug, Clone)]
pub struct UsageReceipt {
    pub number: i64,
    pub at: Timestamp,
    pub counts: Counts,
}

impl Store {
    /// Newest first.
    pub async fn runs(
        &self,
        filter: &RunFilter,
        limit: i64,
    ) -> Result<Vec<RunRecord>, StorageError> {
        let mut params: ParamList = vec![&limit];
        let newest = filter.newest(&mut params);
        let sql = format!(
            "SELECT r.id AS run, r.company, r.task_name, r.agent, r.session, {STATUS} AS status,
                 r.summary, r.request, r.outcome, r.created_at, r.finished_at,
                 coalesce(h.generation, r.generation) AS generation,
                 coalesce(h.parked, false) AS parked,
                 r.finished_at IS NULL AND is_paused(r.company, r.agent) AS paused,
                 ahead.run AS behind,
                 (SELECT summary -> 'hold' FROM runs
                  WHERE id = ahead.run AND ahead.parked AND finished_at IS NOT NULL) AS hold_ahead,
                 o.id AS owner, o.address, o.renewed_at, o.expires_at,
                 now() > o.renewed_at + (o.expires_at - o.renewed_at) / 2 AS silent,
                 stop.force, stop.requested_by, stop.reason, stop.requested_at,
                 s.key_id, s.wrapped_key
             FROM {newest} r
             JOIN sessions s ON s.id = r.session
             LEFT JOIN heads h ON h.run = r.id
             LEFT JOIN LATERAL (
                 SELECT run, owner, parked FROM heads WHERE task = h.task AND number < h.number
                 ORDER BY number LIMIT 1
             ) ahead ON true
             LEFT JOIN servers o ON o.id = coalesce(h.owner, ahead.owner)
             LEFT JOIN stops stop ON stop.run = r.id
             ORDER BY r.id DESC"
        );
        self.requests.map(&sql, &params, |row| self.run_in(row)).await
    }

    /// With `company`, another company's run is not found.
    pub async fn run(
        &self,
        id: RunId,
        company: Option<&str>,
    ) -> Result<Option<RunRecord>, StorageError> {
        Ok(self.runs(&RunFilter::one(id, company), 1).await?.pop())
    }

    pub async fn usage_receipts(&self, run: RunId) -> Result<Vec<UsageReceipt>, StorageError> {
        let sql = "SELECT number, at, counts FROM usage_receipts WHERE run = $1 ORDER BY number";
        let read = |row: &Row| {
            let counts = row.try_get::<_, Json<_>>("counts")?.0;
            Ok(UsageReceipt { number: row.try_get("number")?, at: row.try_get("at")?, counts })
        };
        self.requests.map(sql, &[&run], read).await
    }

    fn run_in(&self, row: &Row) -> Result<RunRecord, StorageError> {
        let key = self.keyring.run_key_in(row)?;
        let mut summary: Summary = row.try_get::<_, Json<_>>("summary")?.0;
        if let Ok(key) = &key {
            summary = summary.opened(key);
        }
        if let Some(requested) = stop_in(row)? {
            let force = requested.force;
            summary.stop.get_or_insert(requested).force |= force;
        }
        let owner = |id| -> Result<Owner, StorageError> {
            Ok(Owner {
                id,
                address: row.try_get("address")?,
                renewed_at: row.try_get("renewed_at")?,
                expires_at: row.try_get("expires_at")?,
                silent: row.try_get("silent")?,
            })
        };
        // A run that is behind another has no owner, so the one in its row is that other's.
        let mut owner = row.try_get::<_, Option<_>>("owner")?.map(owner).transpose()?;
        let hold = row.try_get::<_, Option<Json<_>>>("hold_ahead")?.map(|hold| hold.0);
        let behind = row.try_get::<_, Option<_>>("behind")?;
        let behind = behind.map(|run| Behind { run, owner: owner.take(), hold });
        Ok(RunRecord {
            id: row.try_get("run")?,
            company: row.try_get("company")?,
            task: row.try_get("task_name")?,
            agent: row.try_get("agent")?,
            session: row.try_get("session")?,
            status: row.try_get("status")?,
            summary,
            generation: row.try_get("generation")?,
            owner,
            parked: row.try_get("parked")?,
            paused: row.try_get("paused")?,
            behind,
            key,
            request: row.try_get("request")?,
            outcome: row.try_get("outcome")?,
            created_at: row.try_get("created_at")?,
            finished_at: row.try_get("finished_at")?,
        })
    }
}

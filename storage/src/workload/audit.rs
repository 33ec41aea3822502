//! What Postgres itself saw of the servers' writes, by triggers in a scratch schema.

use jiff::Timestamp;
use tokio_postgres::Client;

use super::Observer;
use crate::{CallId, OpenError, RunId, StorageError};

/// How often runs changed hands.
#[derive(Debug, Clone, Copy)]
pub struct Claims {
    pub all: i64,
    /// From an owner that had not released the run.
    pub takeovers: i64,
    /// Of a run that already had a Stop.
    pub after_stop: i64,
}

pub struct Auditor(Client);

impl Auditor {
    /// `schema` must come from [`Observer::scratch_name`], and be migrated.
    pub async fn connect(url: &str, schema: &str) -> Result<Self, OpenError> {
        let Observer { client } = Observer::connect(url).await?;
        client.batch_execute(&format!("SET search_path = \"{schema}\"")).await?;
        Ok(Self(client))
    }

    /// Only for a database that is the simulator's own: it replaces one of Postgres's functions.
    pub async fn install(&self) -> Result<(), StorageError> {
        Ok(self.0.batch_execute(include_str!("audit.sql")).await?)
    }

    /// The kind of each, and what happened.
    pub async fn breaches(&self) -> Result<Vec<(String, String)>, StorageError> {
        let rows = self.0.query("SELECT kind, detail FROM audit_breaches", &[]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    pub async fn claims(&self) -> Result<Claims, StorageError> {
        let sql = "SELECT count(*), count(*) FILTER (WHERE takeover),
                       count(*) FILTER (WHERE after_stop) FROM audit_claims";
        let row = self.0.query_one(sql, &[]).await?;
        Ok(Claims { all: row.try_get(0)?, takeovers: row.try_get(1)?, after_stop: row.try_get(2)? })
    }

    /// The furthest event that was ever committed, in the order of `runs`.
    pub async fn cursors(&self, runs: &[RunId]) -> Result<Vec<i64>, StorageError> {
        let sql = "SELECT coalesce((SELECT source_seq FROM audit_cursors WHERE run = r.id), 0)
                   FROM unnest($1::uuid[]) WITH ORDINALITY r (id, place) ORDER BY place";
        self.0.query(sql, &[&runs]).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    /// When each attempt at any call was stored.
    pub async fn intents(&self) -> Result<Vec<(CallId, Timestamp)>, StorageError> {
        let rows = self.0.query("SELECT call, started_at FROM attempts", &[]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    /// The runs that still need a controller.
    pub async fn open_runs(&self) -> Result<Vec<RunId>, StorageError> {
        let rows = self.0.query("SELECT run FROM heads", &[]).await?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }
}

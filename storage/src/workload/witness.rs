//! What the tables hold of each run, read past the servers and their code.

use super::Observer;
use crate::{OpenError, RunId, StorageError};

/// How far a run is committed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Committed {
    /// The Runner's last event, by the run's head.
    pub source_seq: i64,
    /// Bytes of agent text, by the log's own rows.
    pub text: i64,
}

pub struct Witness {
    observer: Observer,
    schema: String,
}

impl Witness {
    /// `schema` must come from [`Observer::scratch_name`].
    pub async fn connect(url: &str, schema: &str) -> Result<Self, OpenError> {
        Ok(Self { observer: Observer::connect(url).await?, schema: schema.into() })
    }

    /// In the order of `runs`.
    pub async fn committed(&self, runs: &[RunId]) -> Result<Vec<Committed>, StorageError> {
        let schema = &self.schema;
        let sql = format!(
            "SELECT /* observer */
                 coalesce((SELECT source_seq FROM \"{schema}\".heads WHERE run = r.id), 0),
                 coalesce((SELECT text FROM \"{schema}\".log WHERE run = r.id
                           ORDER BY marks DESC, text DESC LIMIT 1), 0)
             FROM unnest($1::uuid[]) WITH ORDINALITY r (id, place) ORDER BY place"
        );
        let rows = self.observer.client.query(&sql, &[&runs]).await?;
        let read = |row: &tokio_postgres::Row| {
            Ok(Committed { source_seq: row.try_get(0)?, text: row.try_get(1)? })
        };
        rows.iter().map(read).collect()
    }

    /// Gives the planner the statistics that autovacuum would, a little later.
    pub async fn analyze(&self) -> Result<(), StorageError> {
        let tables = ["runs", "tasks", "sessions", "log", "snapshots"];
        let tables = tables.map(|table| format!("\"{}\".{table}", self.schema)).join(", ");
        Ok(self.observer.client.batch_execute(&format!("ANALYZE {tables}")).await?)
    }

    /// Lets no checkpoint commit until [`Self::thaw`], or until this connection closes.
    pub async fn freeze(&self) -> Result<(), StorageError> {
        let sql = format!("BEGIN; LOCK TABLE \"{}\".log IN SHARE MODE", self.schema);
        Ok(self.observer.client.batch_execute(&sql).await?)
    }

    pub async fn thaw(&self) -> Result<(), StorageError> {
        Ok(self.observer.client.batch_execute("ROLLBACK").await?)
    }
}

//! The statements of `holdover load`. No server sends any of them.

mod audit;
mod baseline;
mod history;
mod observer;
mod witness;

pub use audit::{Auditor, Claims};
pub use baseline::{Baseline, Phases, Planning};
pub use history::PastRun;
pub use observer::{Counters, Observer};
pub use witness::{Committed, Witness};

use futures::future::try_join_all;

use crate::pool::Pool;
use crate::{StorageError, Store};

impl Store {
    /// Leaves autovacuum nothing to do in the middle of a measurement.
    pub async fn vacuum(&self) -> Result<(), StorageError> {
        let sql = "SELECT string_agg(quote_ident(tablename), ', ') FROM pg_tables
                   WHERE schemaname = current_schema()";
        let tables: String = self.requests.one(sql, &[]).await?.try_get(0)?;
        // A pooled connection has a deadline of seconds.
        let (client, connection) = self.dialer.target.connect("holdover load").await?;
        tokio::spawn(connection);
        client.batch_execute(&self.dialer.session_settings()).await?;
        Ok(client.batch_execute(&format!("VACUUM (ANALYZE) {tables}")).await?)
    }

    /// Brings [`Observer::rows_written`] up to date. Needs Postgres 15, and idle pools.
    pub async fn flush_statistics(&self) -> Result<(), StorageError> {
        self.checkpoints.flush_statistics().await?;
        self.requests.flush_statistics().await
    }

    /// How many parts the runs have added to what they were admitted with.
    pub async fn count_added_parts(&self) -> Result<i64, StorageError> {
        let sql = "SELECT count(*) FROM parts WHERE part > 0";
        Ok(self.checkpoints.one(sql, &[]).await?.try_get(0)?)
    }
}

impl Pool {
    async fn flush_statistics(&self) -> Result<(), StorageError> {
        let all = try_join_all((0..self.open_connections()).map(|_| self.checkout())).await?;
        for connection in all {
            connection.client.batch_execute("SELECT pg_stat_force_next_flush()").await?;
        }
        Ok(())
    }
}

//! A connection of the simulator's own: it reads Postgres's counters and manages scratch schemas.

use tokio_postgres::Client;
use uuid::Uuid;

use crate::connect::Target;
use crate::{OpenError, StorageError};

const SHOWN_SETTINGS: [&str; 7] = [
    "server_version",
    "fsync",
    "synchronous_commit",
    "full_page_writes",
    "wal_compression",
    "shared_buffers",
    "max_wal_size",
];

/// Running totals. Only the difference between two readings means anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counters {
    /// Of the whole cluster.
    pub wal_bytes: i64,
    /// Of the whole cluster. A transaction that only reads is not counted.
    pub transactions: i64,
    /// Of the whole database, if it has `pg_stat_statements`.
    pub statements: Option<i64>,
    /// Changes when a CHECKPOINT completes.
    pub redo_position: i64,
}

pub struct Observer {
    pub(super) client: Client,
}

impl Observer {
    pub async fn connect(url: &str) -> Result<Self, OpenError> {
        let (client, connection) = Target::parse(url)?.connect("holdover load").await?;
        tokio::spawn(connection);
        client.batch_execute("SET statement_timeout = '120s'").await?;
        Ok(Self { client })
    }

    /// Only for a database that is the simulator's own.
    pub async fn count_statements(&self) -> Result<(), StorageError> {
        Ok(self.client.batch_execute("CREATE EXTENSION pg_stat_statements").await?)
    }

    /// The settings that a figure depends on.
    pub async fn settings(&self) -> Result<Vec<(String, String)>, StorageError> {
        let sql = "SELECT name, current_setting(name) FROM unnest($1::text[]) name";
        let rows = self.client.query(sql, &[&SHOWN_SETTINGS.as_slice()]).await?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    pub async fn counters(&self) -> Result<Counters, StorageError> {
        let sql = "SELECT /* observer */ (pg_current_wal_insert_lsn() - '0/0')::bigint,
                       txid_snapshot_xmax(txid_current_snapshot()),
                       (SELECT (redo_lsn - '0/0')::bigint FROM pg_control_checkpoint()),
                       to_regclass('pg_stat_statements') IS NOT NULL AND EXISTS (
                           SELECT FROM pg_settings WHERE name = 'pg_stat_statements.track'
                       )";
        let row = self.client.query_one(sql, &[]).await?;
        Ok(Counters {
            wal_bytes: row.try_get(0)?,
            transactions: row.try_get(1)?,
            redo_position: row.try_get(2)?,
            statements: if row.try_get(3)? { Some(self.statements().await?) } else { None },
        })
    }

    async fn statements(&self) -> Result<i64, StorageError> {
        let sql = "SELECT /* observer */ coalesce(sum(calls), 0)::bigint
                   FROM pg_stat_statements s JOIN pg_database d ON d.oid = s.dbid
                   WHERE datname = current_database() AND query NOT LIKE '%/* observer */%'";
        Ok(self.client.query_one(sql, &[]).await?.try_get(0)?)
    }

    /// Rows inserted, updated or deleted in `schema`. A session reports its share when it ends, and
    /// otherwise up to ten seconds late.
    pub async fn rows_written(&self, schema: &str) -> Result<i64, StorageError> {
        let sql =
            "SELECT /* observer */ coalesce(sum(n_tup_ins + n_tup_upd + n_tup_del), 0)::bigint
                   FROM pg_stat_user_tables WHERE schemaname = $1";
        Ok(self.client.query_one(sql, &[&schema]).await?.try_get(0)?)
    }

    /// The connections of all Holdover servers on this database.
    pub async fn connections(&self) -> Result<i64, StorageError> {
        let sql = "SELECT /* observer */ count(*) FROM pg_stat_activity
                   WHERE datname = current_database() AND application_name LIKE 'holdover:%'";
        Ok(self.client.query_one(sql, &[]).await?.try_get(0)?)
    }

    /// A name that no schema has.
    pub fn scratch_name() -> String {
        format!("holdover_load_{}", Uuid::new_v4().simple())
    }

    /// `schema` must come from [`Self::scratch_name`].
    pub async fn drop_scratch(&self, schema: &str) -> Result<(), StorageError> {
        Ok(self
            .client
            .batch_execute(&format!("DROP SCHEMA IF EXISTS \"{schema}\" CASCADE"))
            .await?)
    }

    /// Only for a cluster that is the simulator's own.
    pub async fn checkpoint(&self) -> Result<(), StorageError> {
        Ok(self.client.batch_execute("CHECKPOINT").await?)
    }
}

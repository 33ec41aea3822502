//! What servers know of each other, and how one is marked dead.

use std::time::Duration;

use holdover_config::schema::Time;
use jiff::Timestamp;
use serde::Serialize;

use crate::{Notice, ServerId, StorageError, Store};

/// The lock is only ever tried: a session that waits for it would hold back vacuum.
macro_rules! lease_is_over {
    () => {
        "(busy AND expires_at < clock_timestamp() OR pg_try_advisory_xact_lock_shared(lock_key))"
    };
}

/// Another server, as a read without locks finds it.
#[derive(Debug, Clone)]
pub struct Peer {
    pub id: ServerId,
    pub address: String,
    pub ready: bool,
    pub holds_lock: bool,
    /// `None` while it is idle, and zero once its lease has expired.
    pub lease_left: Option<Duration>,
}

#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct ServerRecord {
    pub id: ServerId,
    pub version: String,
    pub address: String,
    pub ready: bool,
    pub busy: bool,
    #[schemars(with = "Time")]
    pub started_at: Timestamp,
    #[schemars(with = "Option<Time>")]
    pub lease_expires_at: Option<Timestamp>,
    pub runs: i64,
}

impl Store {
    pub async fn peers(&self, me: ServerId) -> Result<Vec<Peer>, StorageError> {
        let sql = "SELECT id, address, ready, \
                       NOT pg_try_advisory_xact_lock_shared(lock_key) AS holds_lock, \
                       CASE WHEN busy THEN \
                           greatest(extract(epoch FROM expires_at - clock_timestamp()), 0)::float8 \
                       END AS lease_left \
                   FROM servers WHERE id <> $1";
        let read = |row: &tokio_postgres::Row| {
            let lease_left: Option<f64> = row.try_get("lease_left")?;
            Ok(Peer {
                id: row.try_get("id")?,
                address: row.try_get("address")?,
                ready: row.try_get("ready")?,
                holds_lock: row.try_get("holds_lock")?,
                lease_left: lease_left.map(Duration::from_secs_f64),
            })
        };
        self.liveness.map(sql, &[&me], read).await
    }

    /// Marks a server dead, unless its lease turns out to be live. Its sessions are ended first,
    /// because a frozen client keeps its row locks.
    pub async fn mark_dead(&self, server: ServerId) -> Result<bool, StorageError> {
        let sql = concat!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
             WHERE application_name = $2 AND pg_has_role(usesysid, 'MEMBER') \
               AND pid <> pg_backend_pid() \
               AND EXISTS (SELECT FROM servers WHERE id = $1 AND ",
            lease_is_over!(),
            ")"
        );
        self.liveness.query(sql, &[&server, &server.application_name()]).await?;
        let sql = concat!(
            "DELETE FROM servers WHERE id = $1 AND ",
            lease_is_over!(),
            " RETURNING pg_notify(current_schema(), $2)"
        );
        let gone = Notice::Gone { server }.payload();
        Ok(self.liveness.first(sql, &[&server, &gone]).await?.is_some())
    }

    /// Ends this server's lease at once, and with it its claim on any run.
    pub async fn leave(&self, server: ServerId) -> Result<(), StorageError> {
        let sql = "DELETE FROM servers WHERE id = $1 RETURNING pg_notify(current_schema(), $2)";
        self.liveness.query(sql, &[&server, &Notice::Gone { server }.payload()]).await.map(drop)
    }

    /// Tells peers whether to leave this server a share of unowned runs.
    pub async fn set_ready(&self, server: ServerId, ready: bool) -> Result<(), StorageError> {
        let sql = "UPDATE servers SET ready = $2 WHERE id = $1";
        self.liveness.query(sql, &[&server, &ready]).await.map(drop)
    }

    /// The servers whose leases are live.
    pub async fn servers(&self) -> Result<Vec<ServerRecord>, StorageError> {
        let sql = concat!(
            "SELECT id, version, address, ready, busy, started_at, \
                 CASE WHEN busy THEN expires_at END AS lease_expires_at, \
                 (SELECT count(*) FROM heads WHERE owner = servers.id) AS runs \
             FROM servers WHERE NOT ",
            lease_is_over!(),
            " ORDER BY started_at"
        );
        let read = |row: &tokio_postgres::Row| {
            Ok(ServerRecord {
                id: row.try_get("id")?,
                version: row.try_get("version")?,
                address: row.try_get("address")?,
                ready: row.try_get("ready")?,
                busy: row.try_get("busy")?,
                started_at: row.try_get("started_at")?,
                lease_expires_at: row.try_get("lease_expires_at")?,
                runs: row.try_get("runs")?,
            })
        };
        self.requests.map(sql, &[], read).await
    }
}

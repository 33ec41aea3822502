//! The one connection that a server keeps: it holds the advisory lock, listens, and renews.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::task::JoinHandle;
use tokio_postgres::{AsyncMessage, Client};

use crate::ownership::is_unowned;
use crate::sql::{Params, first_value};
use crate::{Notice, RELEASE, RecordError, ServerId, StorageError, Store};

/// Made by [`Store::lock`]. A new server calls [`enrol`](Self::enrol) once. Then it calls
/// [`renew`](Self::renew) for as long as it has work, and [`rest`](Self::rest) when it has none.
///
/// A renewal goes over this connection, so its success also shows that the lock is still held.
pub struct LockSession {
    client: Client,
    driver: JoinHandle<()>,
    server: ServerId,
}

impl Store {
    /// Takes `server`'s lock and listens. From now on pooled connections carry its name too.
    pub async fn lock(
        &self,
        server: ServerId,
        on_notice: impl Fn(Notice) + Send + 'static,
    ) -> Result<LockSession, StorageError> {
        *self.dialer.server.write() = server;
        let (client, mut connection) =
            self.dialer.target.connect(&server.application_name()).await?;
        let driver = tokio::spawn(async move {
            let mut messages = stream::poll_fn(|context| connection.poll_message(context));
            while let Some(Ok(message)) = messages.next().await {
                // A newer release may send kinds that mean nothing here.
                if let AsyncMessage::Notification(notification) = message
                    && let Ok(notice) = serde_json::from_str(notification.payload())
                {
                    on_notice(notice);
                }
            }
        });
        let session = LockSession { client, driver, server };
        let (settings, channel) = (self.dialer.session_settings(), &self.dialer.schema);
        // Where the operator ends idle sessions, this one must be spared.
        let spare = "SELECT set_config(name, '0', false) FROM pg_settings \
                     WHERE name = 'idle_session_timeout'";
        session.client.batch_execute(&format!("{settings} {spare}; LISTEN \"{channel}\"")).await?;
        session.take_lock().await?;
        Ok(session)
    }
}

impl LockSession {
    async fn take_lock(&self) -> Result<(), StorageError> {
        let key = self.server.lock_key();
        let sql = "SELECT pg_try_advisory_lock($1)";
        if self.client.query_one(sql, &[&key]).await?.try_get(0)? {
            return Ok(());
        }
        // Postgres has not yet noticed that this server's last connection broke.
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_locks \
                   WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND objsubid = 1 \
                     AND (classid::bigint << 32 | objid::bigint) = $1";
        self.client.execute(sql, &[&key]).await?;
        Err(StorageError::Unavailable("an earlier connection still holds the lock".into()))
    }

    /// Adds this server, idle, to those that peers know, unless it lacks a key that is in use.
    pub async fn enrol(
        &self,
        address: &str,
        key_ids: &[&str],
        ready: bool,
    ) -> Result<(), StorageError> {
        // The lock puts this wholly before or after a switch of keys.
        let sql = "WITH lacking AS (SELECT id FROM keys WHERE id <> ALL ($5) FOR KEY SHARE),
                   enrolled AS (
                       INSERT INTO servers (id, lock_key, version, address, key_ids, ready)
                       SELECT $1, $2, $3, $4, $5, $6 WHERE NOT EXISTS (SELECT FROM lacking)
                   ) SELECT id FROM lacking LIMIT 1";
        let key = self.server.lock_key();
        let params: Params = &[&self.server, &key, &RELEASE, &address, &key_ids, &ready];
        match self.client.query_opt(sql, params).await? {
            Some(row) => Err(RecordError::KeyUnavailable(row.try_get(0)?).into()),
            None => Ok(()),
        }
    }

    /// Starts or extends the lease and tells the peers. Gives the number of runs that the database
    /// has under this server, or `None` if the server was marked dead.
    pub async fn renew(&self, address: &str, lease: Duration) -> Result<Option<i64>, StorageError> {
        let sql = "UPDATE servers SET busy = true, renewed_at = clock_timestamp(), \
                       expires_at = clock_timestamp() + make_interval(secs => $2) \
                   WHERE id = $1 \
                   RETURNING (SELECT count(*) FROM heads WHERE owner = $1), \
                       pg_notify(current_schema(), $3)";
        let lease_ms = lease.as_millis() as u64;
        let notice = Notice::Busy { server: self.server, address: address.into(), lease_ms };
        let (seconds, notice) = (lease.as_secs_f64(), notice.payload());
        let sql = format!("{sql}, {}", announce_unowned());
        let row = self.client.query_opt(&sql, &[&self.server, &seconds, &notice]).await?;
        Ok(row.map(|row| row.try_get(0)).transpose()?)
    }

    /// Says that this server has no work and will stop renewing. Answers as [`Self::renew`] does.
    ///
    /// Peers do not watch an idle server, so none may own a run. One that owns a run unawares, from
    /// a claim whose reply was lost, stays busy. One whose claim or admission is still on its way
    /// to a commit gets an error. Either has to ask again.
    pub async fn rest(&self) -> Result<Option<i64>, StorageError> {
        let (server, idle) = (self.server, Notice::Idle { server: self.server }.payload());
        // A claim locks this row `FOR KEY SHARE`, which a plain update would pass by. The runs are
        // counted in a second statement, which sees every claim from before the lock. Both go in
        // one message and so one transaction, in which no client can stall.
        let sql = format!(
            "SELECT FROM servers WHERE id = '{server}' FOR UPDATE NOWAIT;
             UPDATE servers SET busy = busy AND owned > 0
             FROM (SELECT count(*) AS owned FROM heads WHERE owner = '{server}') runs
             WHERE id = '{server}'
             RETURNING owned, CASE WHEN NOT busy THEN pg_notify(current_schema(), '{idle}') END, {}",
            announce_unowned()
        );
        let answer = self.client.simple_query(&sql).await?;
        let owned = first_value(&answer).map(str::parse::<i64>).transpose();
        owned.map_err(|error| StorageError::Rejected(error.to_string()))
    }

    /// Ends when the connection does. Not to be awaited again after that.
    pub async fn closed(&mut self) {
        drop((&mut self.driver).await);
    }
}

impl Drop for LockSession {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// An expression that sends [`Notice::Unowned`] if it is due. An admission that lands after its
/// server gave up, or a release that overtakes a close, leaves a run that nobody is told of.
///
/// A dead owner's runs were announced with its death. Leaving them out spares a look at `servers`
/// for each run that has an owner.
fn announce_unowned() -> String {
    format!(
        "(SELECT pg_notify(current_schema(), '{}') FROM heads h WHERE h.owner IS NULL AND {} LIMIT 1)",
        Notice::Unowned.payload(),
        is_unowned!()
    )
}

//! Changing the master key: which keys are in use, the switch, and rewrapping the data keys.

use serde::Serialize;
use tokio_postgres::Row;

use crate::seal::WrappedKey;
use crate::{ServerId, SessionId, StorageError, Store};

const REWRAP_BATCH: usize = 500;
/// A key's sessions are counted up to this.
const MAX_COUNTED: i64 = 10_000;

/// A key that the database needs, or that a server was given.
#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct KeyRecord {
    pub id: String,
    /// New sessions' data keys are wrapped under it.
    pub wrapping: bool,
    /// No server starts without it.
    pub required: bool,
    pub sessions: i64,
    pub servers_lacking: Vec<ServerId>,
}

/// What one batch of a rewrap did.
#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct Rewrapped {
    pub rewrapped: usize,
    /// Their data keys could not be opened, so they stay as they are.
    pub unreadable: Vec<SessionId>,
    /// The keys that the database has just ceased to need.
    pub retired: Vec<String>,
    pub next_cursor: Option<SessionId>,
}

impl Store {
    pub(crate) async fn wrapping_key(&self) -> Result<String, StorageError> {
        Ok(self.requests.one("SELECT id FROM keys WHERE wrapping", &[]).await?.try_get(0)?)
    }

    pub async fn keys(&self) -> Result<Vec<KeyRecord>, StorageError> {
        let sql = "WITH live AS MATERIALIZED (
                       SELECT id, key_ids FROM servers WHERE id = ANY ($1)
                   )
                   SELECT known.id, coalesce(k.wrapping, false) AS wrapping,
                       k.id IS NOT NULL AS required,
                       (SELECT count(*) FROM (SELECT FROM sessions WHERE key_id = known.id LIMIT $2) s)
                           AS sessions,
                       ARRAY(SELECT id FROM live WHERE known.id <> ALL (key_ids)) AS lacking
                   FROM (SELECT id FROM keys UNION SELECT unnest(key_ids) FROM live) known
                   LEFT JOIN keys k ON k.id = known.id
                   ORDER BY wrapping DESC, known.id";
        let live: Vec<_> = self.servers().await?.iter().map(|server| server.id).collect();
        let read = |row: &Row| {
            Ok(KeyRecord {
                id: row.try_get("id")?,
                wrapping: row.try_get("wrapping")?,
                required: row.try_get("required")?,
                sessions: row.try_get("sessions")?,
                servers_lacking: row.try_get("lacking")?,
            })
        };
        self.requests.map(sql, &[&live, &MAX_COUNTED], read).await
    }

    /// Makes `key_id` the wrapping key, unless some servers lack it. Gives those.
    pub async fn switch_key(&self, key_id: &str) -> Result<Vec<ServerId>, StorageError> {
        let switch = async || {
            let read = |row: &Row| Ok(row.try_get::<_, ServerId>(0)?);
            self.requests.map("SELECT switch_key($1)", &[&key_id], read).await
        };
        let lacking = switch().await?;
        if lacking.is_empty() {
            return Ok(lacking);
        }
        // One that has lost its lock could take it again and carry on. Once it is marked dead it
        // has to enrol, which it cannot do without the key.
        for server in lacking {
            self.mark_dead(server).await?;
        }
        switch().await
    }

    /// Wraps the next batch of data keys under the wrapping key. The last batch also reseals the
    /// companies' secrets, and retires the keys that wrap nothing any more. Starting again from
    /// `None` repeats no work.
    pub async fn rewrap(&self, after: Option<SessionId>) -> Result<Rewrapped, StorageError> {
        let sql = "SELECT s.id AS session, s.key_id, s.wrapped_key,
                       (SELECT company FROM tasks WHERE id = s.task) AS company,
                       (SELECT id FROM keys WHERE wrapping) AS target
                   FROM keys k, LATERAL (
                       SELECT * FROM sessions WHERE key_id = k.id AND id > id_or_least($1)
                       ORDER BY id LIMIT $2
                   ) s
                   WHERE NOT k.wrapping ORDER BY s.id LIMIT $2";
        let rows = self.requests.query(sql, &[&after, &(REWRAP_BATCH as i64)]).await?;
        let (mut wrapped, mut unreadable, mut last) = (Vec::new(), Vec::new(), None);
        for row in &rows {
            let (old, company) = (WrappedKey::from_row(row)?, row.try_get("company")?);
            last = Some(old.session);
            match self.keyring.unwrap(&old, company) {
                Ok(data_key) => {
                    let target = row.try_get("target")?;
                    wrapped.push(self.keyring.wrap(target, company, old.session, &data_key)?);
                }
                Err(_) => unreadable.push(old.session),
            }
        }
        let rewrapped = self.store_wrapped(&wrapped).await?;

        let next_cursor = last.filter(|_| rows.len() == REWRAP_BATCH);
        let retired = match next_cursor {
            Some(_) => Vec::new(),
            None => {
                self.reseal_secrets().await?;
                self.requests.map("SELECT retire_keys()", &[], |row| Ok(row.try_get(0)?)).await?
            }
        };
        Ok(Rewrapped { rewrapped, unreadable, retired, next_cursor })
    }

    /// They share a wrapping key. Nothing is written if that has been switched again meanwhile.
    async fn store_wrapped(&self, keys: &[WrappedKey]) -> Result<usize, StorageError> {
        let Some(WrappedKey { key_id, .. }) = keys.first() else { return Ok(0) };
        let sql = "WITH target AS (SELECT FROM keys WHERE id = $1 AND wrapping FOR KEY SHARE)
                   UPDATE sessions s SET key_id = $1, wrapped_key = new.wrapped_key
                   FROM target, unnest($2::uuid[], $3::bytea[]) AS new (id, wrapped_key)
                   WHERE s.id = new.id AND s.key_id <> $1 RETURNING s.id";
        let (sessions, bytes): (Vec<_>, Vec<_>) =
            keys.iter().map(|key| (key.session, &key.bytes)).unzip();
        Ok(self.requests.query(sql, &[key_id, &sessions, &bytes]).await?.len())
    }
}

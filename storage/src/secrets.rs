//! A company's secrets, which agents get as variables. Nothing gives one back to a caller.

use std::collections::BTreeMap;

use holdover_config::Secret;
use holdover_config::schema::Time;
use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;

use crate::{StorageError, Store};

pub const MAX_SECRETS: i64 = 1000;
const RESEAL_BATCH: i64 = 100;

#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct SecretRecord {
    pub name: String,
    #[schemars(with = "Time")]
    pub updated_at: Timestamp,
}

impl Store {
    /// False if the secret is new and the company has [`MAX_SECRETS`].
    pub async fn set_secret(
        &self,
        company: &str,
        name: &str,
        value: &Secret,
    ) -> Result<bool, StorageError> {
        // The lock keeps the key from being retired under the new row.
        let sql = "WITH target AS (SELECT FROM keys WHERE id = $3 AND wrapping FOR KEY SHARE),
                   stored AS (
                       INSERT INTO secrets (company, name, key_id, sealed)
                       SELECT $1, $2, $3, $4 FROM target
                       WHERE (SELECT count(*) FROM secrets WHERE company = $1 AND name <> $2) < $5
                       ON CONFLICT (company, name)
                       DO UPDATE SET key_id = $3, sealed = $4, updated_at = now() RETURNING 1
                   )
                   SELECT EXISTS (SELECT FROM stored) FROM target";
        let key_id = self.wrapping_key().await?;
        let sealed = self.keyring.seal_secret(&key_id, company, name, value.expose())?;
        let row =
            self.requests.first(sql, &[&company, &name, &key_id, &sealed, &MAX_SECRETS]).await?;
        let switched = || StorageError::Unavailable("the wrapping key was just switched".into());
        Ok(row.ok_or_else(switched)?.try_get(0)?)
    }

    pub async fn secrets(&self, company: &str) -> Result<Vec<SecretRecord>, StorageError> {
        let sql = "SELECT name, updated_at FROM secrets WHERE company = $1 ORDER BY name";
        let read =
            |row: &Row| Ok(SecretRecord { name: row.try_get(0)?, updated_at: row.try_get(1)? });
        self.requests.map(sql, &[&company], read).await
    }

    /// Those of `names` that the company has.
    pub async fn open_secrets(
        &self,
        company: &str,
        names: &[&str],
    ) -> Result<BTreeMap<String, Secret>, StorageError> {
        let sql = "SELECT company, name, key_id, sealed FROM secrets
                   WHERE company = $1 AND name = ANY ($2)";
        let read = |row: &Row| Ok((row.try_get("name")?, self.keyring.secret_in(row)?.into()));
        Ok(self.requests.map(sql, &[&company, &names], read).await?.into_iter().collect())
    }

    /// False if there is no such secret.
    pub async fn delete_secret(&self, company: &str, name: &str) -> Result<bool, StorageError> {
        let sql = "DELETE FROM secrets WHERE company = $1 AND name = $2 RETURNING 1";
        Ok(self.requests.first(sql, &[&company, &name]).await?.is_some())
    }

    /// Seals every secret under the wrapping key. One that does not open is an error that names it.
    pub(crate) async fn reseal_secrets(&self) -> Result<(), StorageError> {
        let stale = "SELECT company, name, key_id, sealed, k.id AS target
                     FROM secrets, keys k WHERE k.wrapping AND key_id <> k.id LIMIT $1";
        // A value that was set meanwhile stays.
        let replace = "WITH target AS (SELECT FROM keys WHERE id = $3 AND wrapping FOR KEY SHARE)
                       UPDATE secrets SET key_id = $3, sealed = $4 FROM target
                       WHERE company = $1 AND name = $2 AND sealed = $5";
        while let rows @ [_, ..] = &self.requests.query(stale, &[&RESEAL_BATCH]).await?[..] {
            for row in rows {
                let (company, name, target) =
                    (row.try_get("company")?, row.try_get("name")?, row.try_get("target")?);
                let old: &[u8] = row.try_get("sealed")?;
                let new = self.keyring.seal_secret(
                    target,
                    company,
                    name,
                    &self.keyring.secret_in(row)?,
                )?;
                self.requests.query(replace, &[&company, &name, &target, &new, &old]).await?;
            }
        }
        Ok(())
    }
}

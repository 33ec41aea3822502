//! Bearer tokens for one company each. Only their hashes are stored.

use holdover_config::schema::Time;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_postgres::Row;

use crate::sql::text_column;
use crate::{Notice, StorageError, Store, TokenId};

const PREFIX: &str = "hold_";

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Access {
    Read,
    Write,
}
text_column!(Access);

#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct TokenRecord {
    pub id: TokenId,
    pub company: String,
    pub access: Access,
    pub name: Option<String>,
    #[schemars(with = "Time")]
    pub created_at: Timestamp,
    #[schemars(with = "Option<Time>")]
    pub revoked_at: Option<Timestamp>,
}

macro_rules! token_columns {
    () => {
        "id, company, access, name, created_at, revoked_at"
    };
}

impl Store {
    /// Gives the token's text, which cannot be had again.
    pub async fn create_token(
        &self,
        company: &str,
        access: Access,
        name: Option<&str>,
    ) -> Result<(TokenRecord, String), StorageError> {
        let text = format!("{PREFIX}{}", const_hex::encode(rand::random::<[u8; 32]>()));
        let sql = concat!(
            "INSERT INTO tokens (id, hash, company, access, name) VALUES ($1, $2, $3, $4, $5)
             RETURNING ",
            token_columns!()
        );
        let (id, access): (_, &str) = (TokenId::generate(), access.into());
        let row = self.requests.one(sql, &[&id, &hash(&text), &company, &access, &name]).await?;
        Ok((token_in(&row)?, text))
    }

    /// Read for every request, so that a revocation holds everywhere at once.
    pub async fn authenticate(&self, text: &str) -> Result<Option<TokenRecord>, StorageError> {
        if !text.starts_with(PREFIX) {
            return Ok(None);
        }
        let sql = concat!(
            "SELECT ",
            token_columns!(),
            " FROM tokens WHERE hash = $1 AND revoked_at IS NULL"
        );
        Ok(self.requests.map(sql, &[&hash(text)], token_in).await?.pop())
    }

    pub async fn is_token_live(&self, token: TokenId) -> Result<bool, StorageError> {
        let sql = "SELECT FROM tokens WHERE id = $1 AND revoked_at IS NULL";
        Ok(self.requests.first(sql, &[&token]).await?.is_some())
    }

    /// Makes a pass: text that only a server can read or make. Every server can, since each has the
    /// wrapping key. [`Keyring::open_pass`](crate::Keyring::open_pass) reads it.
    pub async fn seal_pass(
        &self,
        purpose: &str,
        value: &impl Serialize,
    ) -> Result<String, StorageError> {
        Ok(self.keyring.seal_pass(&self.wrapping_key().await?, purpose, value)?)
    }

    /// Oldest first.
    pub async fn tokens(
        &self,
        company: Option<&str>,
        after: Option<TokenId>,
        limit: i64,
    ) -> Result<Vec<TokenRecord>, StorageError> {
        let sql = concat!(
            "SELECT ",
            token_columns!(),
            " FROM tokens WHERE ($1::text IS NULL OR company = $1) AND ($2::uuid IS NULL OR id > $2)
             ORDER BY id LIMIT $3"
        );
        self.requests.map(sql, &[&company, &after, &limit], token_in).await
    }

    /// False if there is no such token.
    pub async fn revoke_token(&self, token: TokenId) -> Result<bool, StorageError> {
        let sql = "UPDATE tokens SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1
                   RETURNING pg_notify(current_schema(), $2)";
        let notice = Notice::Revoked { token }.payload();
        Ok(self.requests.first(sql, &[&token, &notice]).await?.is_some())
    }
}

/// A token is 256 random bits, so a fast hash is enough.
fn hash(text: &str) -> Vec<u8> {
    Sha256::digest(text).to_vec()
}

fn token_in(row: &Row) -> Result<TokenRecord, StorageError> {
    Ok(TokenRecord {
        id: row.try_get("id")?,
        company: row.try_get("company")?,
        access: row.try_get("access")?,
        name: row.try_get("name")?,
        created_at: row.try_get("created_at")?,
        revoked_at: row.try_get("revoked_at")?,
    })
}

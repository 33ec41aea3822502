//! The master keys, and what they seal: sessions' data keys, companies' secrets, and passes.

use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use holdover_config::MasterKey;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::Sha256;
use tokio_postgres::Row;

use super::RunKey;
use super::cipher::{Cipher, write_json};
use crate::{RecordError, RunId, SessionId, StorageError};

/// A session's data key as it is stored.
#[derive(Debug, Clone)]
pub(crate) struct WrappedKey {
    pub session: SessionId,
    pub key_id: String,
    pub bytes: Vec<u8>,
}

impl WrappedKey {
    /// From the columns `session`, `key_id` and `wrapped_key`.
    pub fn from_row(row: &Row) -> Result<Self, StorageError> {
        Ok(Self {
            session: row.try_get("session")?,
            key_id: row.try_get("key_id")?,
            bytes: row.try_get("wrapped_key")?,
        })
    }
}

/// The master keys that this server was given.
pub struct Keyring(Vec<(String, MasterKey)>);

impl Keyring {
    pub fn new(keys: &[MasterKey]) -> Self {
        let named = |key: &MasterKey| (derive(key, "key id")[..16].to_owned(), key.clone());
        Self(keys.iter().map(named).collect())
    }

    /// Public names for the keys, which reveal nothing of them.
    pub fn ids(&self) -> Vec<&str> {
        self.0.iter().map(|(id, _)| id.as_str()).collect()
    }

    /// One secret for `purpose` from each key. Servers that share a key share its secret.
    pub fn secrets(&self, purpose: &str) -> Vec<String> {
        self.0.iter().map(|(_, key)| derive(key, &format!("secret {purpose}"))).collect()
    }

    /// Makes a data key for a new session.
    pub(crate) fn generate(
        &self,
        key_id: &str,
        company: &str,
        session: SessionId,
    ) -> Result<WrappedKey, RecordError> {
        self.wrap(key_id, company, session, &rand::random::<[u8; 32]>())
    }

    pub(crate) fn run_key(
        &self,
        wrapped: &WrappedKey,
        company: &str,
        run: RunId,
    ) -> Result<RunKey, RecordError> {
        let cipher = Cipher::new(&self.unwrap(wrapped, company)?);
        let cipher = cipher.ok_or_else(|| RecordError::Unsupported("session key".into()))?;
        Ok(RunKey { cipher: Arc::new(cipher), company: company.into(), run })
    }

    /// From the columns of a [`WrappedKey`], `company` and `run`. The outer error is the row's.
    pub(crate) fn run_key_in(
        &self,
        row: &Row,
    ) -> Result<Result<RunKey, RecordError>, StorageError> {
        Ok(self.run_key(&WrappedKey::from_row(row)?, row.try_get("company")?, row.try_get("run")?))
    }

    pub(crate) fn wrap(
        &self,
        key_id: &str,
        company: &str,
        session: SessionId,
        data_key: &[u8],
    ) -> Result<WrappedKey, RecordError> {
        let place = key_place(company, session);
        let bytes = self.cipher(key_id)?.seal(&place, |record| record.extend(data_key));
        Ok(WrappedKey { session, key_id: key_id.into(), bytes })
    }

    pub(crate) fn unwrap(
        &self,
        wrapped: &WrappedKey,
        company: &str,
    ) -> Result<Vec<u8>, RecordError> {
        let place = key_place(company, wrapped.session);
        self.cipher(&wrapped.key_id)?.open(&place, "session key", &wrapped.bytes)
    }

    pub(crate) fn seal_secret(
        &self,
        key_id: &str,
        company: &str,
        name: &str,
        value: &str,
    ) -> Result<Vec<u8>, RecordError> {
        let write = |record: &mut Vec<u8>| record.extend(value.as_bytes());
        Ok(self.cipher(key_id)?.seal(&secret_place(company, name), write))
    }

    /// From the columns `company`, `name`, `key_id` and `sealed`.
    pub(crate) fn secret_in(&self, row: &Row) -> Result<String, StorageError> {
        let name = row.try_get("name")?;
        let (place, what) = (secret_place(row.try_get("company")?, name), format!("secret {name}"));
        let bytes =
            self.cipher(row.try_get("key_id")?)?.open(&place, &what, row.try_get("sealed")?)?;
        Ok(String::from_utf8(bytes).map_err(|_| RecordError::Unsupported(what))?)
    }

    /// A pass is sealed text that a caller carries, such as a view token.
    pub(crate) fn seal_pass(
        &self,
        key_id: &str,
        purpose: &str,
        value: &impl Serialize,
    ) -> Result<String, RecordError> {
        let cipher = pass_cipher(self.key(key_id)?);
        Ok(const_hex::encode(cipher.seal(purpose, |record| write_json(record, value))))
    }

    /// `None` unless a server sealed `text` for this purpose.
    pub fn open_pass<T: DeserializeOwned>(&self, purpose: &str, text: &str) -> Option<T> {
        let record = const_hex::decode(text).ok()?;
        let open = |(_, key): &(_, MasterKey)| pass_cipher(key).open(purpose, "pass", &record).ok();
        serde_json::from_slice(&self.0.iter().find_map(open)?).ok()
    }

    fn cipher(&self, key_id: &str) -> Result<Cipher, RecordError> {
        Ok(Cipher::of(self.key(key_id)?.bytes()))
    }

    fn key(&self, key_id: &str) -> Result<&MasterKey, RecordError> {
        let key = self.0.iter().find(|(id, _)| id == key_id);
        let (_, key) = key.ok_or_else(|| RecordError::KeyUnavailable(key_id.into()))?;
        Ok(key)
    }
}

/// Callers decide how many passes are sealed, so those must not use up the master key's nonces.
fn pass_cipher(key: &MasterKey) -> Cipher {
    Cipher::of(&derive_bytes(key, "passes"))
}

fn key_place(company: &str, session: SessionId) -> String {
    format!("{company}\0{session}\0session key")
}

fn secret_place(company: &str, name: &str) -> String {
    format!("{company}\0secret\0{name}")
}

fn derive(key: &MasterKey, label: &str) -> String {
    const_hex::encode(derive_bytes(key, label))
}

fn derive_bytes(key: &MasterKey, label: &str) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key.bytes()).expect("HMAC takes any key");
    mac.chain_update("holdover ").chain_update(label).finalize().into_bytes().into()
}

//! Encryption at rest. Each session has a data key, which a master key wraps.
//!
//! A sealed record is `HO`, a format byte, four bytes that name its place, a nonce, and the
//! AES-256-GCM ciphertext with its tag. The place is also the associated data.

use std::fmt;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use holdover_config::MasterKey;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tokio_postgres::Row;

use crate::{CallId, DecisionId, Position, RecordError, RunId, SessionId, StorageError};

const MAGIC: [u8; 2] = *b"HO";
const FORMAT: u8 = 1;
const HEADER_LEN: usize = MAGIC.len() + 1 + 4 + NONCE_LEN;

/// Where in a run a record belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    Request,
    State,
    Part(i32),
    Log(Position),
    Outcome,
    Snapshot,
    Control,
    Decision(DecisionId),
    Answer(DecisionId),
    Receipt(CallId),
}

/// These words are part of the format: they go into the associated data.
impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request => write!(f, "request"),
            Self::State => write!(f, "state"),
            Self::Part(part) => write!(f, "part {part}"),
            Self::Log(end) => write!(f, "log {}.{}", end.marks, end.text),
            Self::Outcome => write!(f, "outcome"),
            Self::Snapshot => write!(f, "snapshot"),
            Self::Control => write!(f, "control"),
            Self::Decision(id) => write!(f, "decision {id}"),
            Self::Answer(id) => write!(f, "answer {id}"),
            Self::Receipt(call) => write!(f, "receipt {call}"),
        }
    }
}

struct Cipher(LessSafeKey);

impl Cipher {
    fn new(key: &[u8]) -> Option<Self> {
        UnboundKey::new(&AES_256_GCM, key).ok().map(|key| Self(LessSafeKey::new(key)))
    }

    fn of(key: &[u8; 32]) -> Self {
        Self::new(key).expect("32 bytes are an AES-256 key")
    }

    fn seal(&self, place: &str, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut record = [&MAGIC[..], &[FORMAT], &place_tag(place), &nonce].concat();
        write(&mut record);
        let (nonce, aad) = (Nonce::assume_unique_for_key(nonce), Aad::from(place));
        let tag = self.0.seal_in_place_separate_tag(nonce, aad, &mut record[HEADER_LEN..]);
        record.extend_from_slice(tag.expect("a record is far below GCM's limit").as_ref());
        record
    }

    fn open(
        &self,
        place: &str,
        what: impl fmt::Display,
        record: &[u8],
    ) -> Result<Vec<u8>, RecordError> {
        let corrupt = || RecordError::Corrupt(what.to_string());
        let (format, rest) =
            record.strip_prefix(&MAGIC).and_then(<[u8]>::split_first).ok_or_else(corrupt)?;
        if *format != FORMAT {
            return Err(RecordError::Unsupported(what.to_string()));
        }
        let (tag, rest) = rest.split_first_chunk::<4>().ok_or_else(corrupt)?;
        let (nonce, ciphertext) = rest.split_first_chunk().ok_or_else(corrupt)?;
        let mut bytes = ciphertext.to_vec();
        let nonce = Nonce::assume_unique_for_key(*nonce);
        match self.0.open_in_place(nonce, Aad::from(place), &mut bytes).map(|plain| plain.len()) {
            Ok(length) => {
                bytes.truncate(length);
                Ok(bytes)
            }
            Err(_) if *tag == place_tag(place) => Err(corrupt()),
            Err(_) => Err(RecordError::Misplaced(what.to_string())),
        }
    }
}

/// Decides nothing about trust. It only tells a copied record from a damaged one.
fn place_tag(place: &str) -> [u8; 4] {
    let digest = Sha256::digest(place);
    [digest[0], digest[1], digest[2], digest[3]]
}

/// Seals and opens the records of one run.
#[derive(Clone)]
pub struct RunKey {
    cipher: Arc<Cipher>,
    company: Arc<str>,
    run: RunId,
}

impl RunKey {
    pub fn seal(&self, slot: Slot, value: &impl Serialize) -> Vec<u8> {
        self.cipher.seal(&self.place(slot), |record| write_json(record, value))
    }

    pub fn open<T: DeserializeOwned>(&self, slot: Slot, record: &[u8]) -> Result<T, RecordError> {
        let json = self.cipher.open(&self.place(slot), slot, record)?;
        // It is authentic, so only a newer release can have written what does not parse.
        serde_json::from_slice(&json).map_err(|_| RecordError::Unsupported(slot.to_string()))
    }

    pub fn company(&self) -> &str {
        &self.company
    }

    /// The key of another run in the same session.
    pub fn for_run(&self, run: RunId) -> Self {
        Self { run, ..self.clone() }
    }

    fn place(&self, slot: Slot) -> String {
        format!("{}\0{}\0{slot}", self.company, self.run)
    }
}

impl fmt::Debug for RunKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RunKey({})", self.run)
    }
}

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

fn write_json(record: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(record, value).expect("records have string keys");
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

#[cfg(test)]
mod properties;

#[cfg(test)]
mod tests {
    use super::*;

    fn keyring(byte: u8) -> Keyring {
        Keyring::new(&[[byte; 32].into()])
    }

    fn session() -> (Keyring, WrappedKey, RunKey) {
        let keyring = keyring(1);
        let wrapped = keyring.generate(keyring.ids()[0], "acme", SessionId::generate()).unwrap();
        let key = keyring.run_key(&wrapped, "acme", RunId::generate()).unwrap();
        (keyring, wrapped, key)
    }

    #[test]
    fn each_kind_of_damage_has_its_own_error() {
        let (_, _, key) = session();
        let record = key.seal(Slot::Part(3), &"a\0secret");
        let open = |key: &RunKey, slot, record: &[u8]| key.open::<String>(slot, record);
        let altered = |index: usize| {
            let mut record = record.clone();
            record[index] ^= 2;
            open(&key, Slot::Part(3), &record)
        };
        let part = || "part 3".to_owned();

        assert_eq!(open(&key, Slot::Part(3), &record).unwrap(), "a\0secret");
        assert_eq!(altered(record.len() - 1), Err(RecordError::Corrupt(part())));
        assert_eq!(altered(2), Err(RecordError::Unsupported(part())));
        assert_eq!(open(&key, Slot::State, &record), Err(RecordError::Misplaced("state".into())));
        let neighbour = key.for_run(RunId::generate());
        assert_eq!(open(&neighbour, Slot::Part(3), &record), Err(RecordError::Misplaced(part())));
        for length in 0..record.len() {
            let cut = open(&key, Slot::Part(3), &record[..length]);
            assert_eq!(cut, Err(RecordError::Corrupt(part())));
        }
    }

    #[test]
    fn a_data_key_needs_its_master_key_and_its_company() {
        let (right, wrapped, _) = session();
        let run = RunId::generate();
        let wrong_key = keyring(2).run_key(&wrapped, "acme", run).unwrap_err();
        assert_eq!(wrong_key, RecordError::KeyUnavailable(wrapped.key_id.clone()));
        let wrong_company = right.run_key(&wrapped, "other", run).unwrap_err();
        assert_eq!(wrong_company, RecordError::Misplaced("session key".into()));
    }
}

//! Encryption at rest. Each session has a data key, which a master key wraps.

mod cipher;
mod keyring;
#[cfg(test)]
mod properties;

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::cipher::{Cipher, write_json};
pub use self::keyring::Keyring;
pub(crate) use self::keyring::WrappedKey;
use crate::{CallId, DecisionId, Position, RecordError, RunId};

/// Where in a run a record belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    Request,
    State,
    Part(i32),
    Log(Position),
    Outcome,
    Summary,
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
            Self::Summary => write!(f, "summary"),
            Self::Snapshot => write!(f, "snapshot"),
            Self::Control => write!(f, "control"),
            Self::Decision(id) => write!(f, "decision {id}"),
            Self::Answer(id) => write!(f, "answer {id}"),
            Self::Receipt(call) => write!(f, "receipt {call}"),
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SessionId;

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

//! The state directory. The outbox and the command journal share one append-only file, so that a
//! command's result and its events are stored together or not at all.
//!
//! After the format line, each line is a CRC-32 and a JSON document: first the whole state, then
//! one array of records for each write.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use holdover_protocol::Identity;
use holdover_protocol::runner::{Durable, Record, Runner};
use serde::Serialize;
use serde::de::IgnoredAny;

use crate::{Error, Platform, files};

const FORMAT: &[u8] = b"holdover-runner 1\n";
const JOURNAL: &str = "journal";
const LOCK: &str = "lock";
/// In hex, with the space behind it.
const CHECKSUM_BYTES: usize = 9;

/// How much dead weight the file may carry, besides as much again as the outbox holds.
const SLACK_BYTES: u64 = 1024 * 1024;

#[derive(Debug)]
pub struct Store {
    dir: PathBuf,
    journal: Journal,
    _lock: File,
}

/// The file, open at its end.
#[derive(Debug)]
struct Journal {
    file: File,
    length: u64,
    /// What the last rewrite took for everything but events.
    fixed_length: u64,
}

impl Store {
    /// Locks the directory and reads its state. An empty one starts as `identity`.
    pub fn open(dir: &Path, identity: &Identity) -> Result<(Self, Durable), Error> {
        let lock = files::create_dir(dir)
            .and_then(|()| files::create(&dir.join(LOCK)))
            .map_err(disk(dir))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(dir.into()),
            TryLockError::Error(cause) => disk(dir)(cause),
        })?;
        let path = dir.join(JOURNAL);
        let durable = match fs::read(&path) {
            Ok(content) => replay(&path, &content)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Durable::new(identity.clone()),
            Err(error) => return Err(disk(&path)(error)),
        };
        // This also drops a torn tail, which nothing may be appended to.
        let journal = rewrite(dir, &durable)?;
        Ok((Self { dir: dir.into(), journal, _lock: lock }, durable))
    }

    /// Makes `records` durable with one sync. `state` must include them already.
    pub fn commit(&mut self, records: &[Record], state: &Durable) -> Result<(), Error> {
        let journal = &mut self.journal;
        if journal.length > journal.fixed_length + 2 * state.outbox_bytes() + SLACK_BYTES {
            *journal = rewrite(&self.dir, state)?;
        } else if !records.is_empty() {
            let line = encode(&records);
            let written = journal.file.write_all(&line).and_then(|()| journal.file.sync_data());
            written.map_err(disk(&self.dir))?;
            journal.length += line.len() as u64;
        }
        Ok(())
    }
}

impl Platform for Store {
    fn store(&mut self, records: &[Record], runner: &Runner) -> Result<(), Error> {
        self.commit(records, runner.durable())
    }
}

fn rewrite(dir: &Path, state: &Durable) -> Result<Journal, Error> {
    let content = [FORMAT, &encode(state)].concat();
    let file = files::replace(dir, JOURNAL, &content).map_err(disk(dir))?;
    let length = content.len() as u64;
    Ok(Journal { file, length, fixed_length: length.saturating_sub(state.outbox_bytes()) })
}

fn replay(path: &Path, content: &[u8]) -> Result<Durable, Error> {
    let damaged = |line| Error::Damaged { path: path.into(), line };
    let body = content.strip_prefix(FORMAT).ok_or_else(|| unsupported(path, content))?;
    let mut lines = body.split_inclusive(|byte| *byte == b'\n').zip(2..).peekable();
    let state = lines.next().and_then(|(line, _)| serde_json::from_slice(verify(line)?).ok());
    let mut state: Durable = state.ok_or_else(|| damaged(2))?;
    while let Some((line, number)) = lines.next() {
        let json = verify(line);
        // Each write is synced before the next, so only the last can be torn.
        if json.is_none() && lines.peek().is_none() && !is_two_writes(line) {
            break;
        }
        let records = json.and_then(|json| serde_json::from_slice::<Vec<Record>>(json).ok());
        for record in records.ok_or_else(|| damaged(number))? {
            state.apply(record);
        }
    }
    Ok(state)
}

/// Whether damage to a line break has joined the last write to the one before it.
fn is_two_writes(line: &[u8]) -> bool {
    let json = line.get(CHECKSUM_BYTES..).unwrap_or_default();
    let mut first = serde_json::Deserializer::from_slice(json).into_iter::<IgnoredAny>();
    first.next();
    json.get(first.byte_offset() + 1..).and_then(verify).is_some()
}

/// Every later format names its first release: `holdover-runner VERSION RELEASE`.
fn unsupported(path: &Path, content: &[u8]) -> Error {
    let line = content.split(|byte| *byte == b'\n').next().unwrap_or_default();
    match line.escape_ascii().to_string().split(' ').collect::<Vec<_>>()[..] {
        ["holdover-runner", _, release] => {
            Error::Newer { path: path.into(), release: release.into() }
        }
        _ => Error::Format(path.into()),
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(value).expect("stored types have string keys");
    [checksum(&json).as_bytes(), &json, b"\n"].concat()
}

fn verify(line: &[u8]) -> Option<&[u8]> {
    let (sum, json) = line.strip_suffix(b"\n")?.split_first_chunk::<CHECKSUM_BYTES>()?;
    (sum == checksum(json).as_bytes()).then_some(json)
}

fn checksum(json: &[u8]) -> String {
    format!("{:08x} ", crc32fast::hash(json))
}

fn disk(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Disk { path: path.into(), cause }
}

#[cfg(test)]
mod properties;

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use holdover_protocol::event::Event;
    use tempfile::TempDir;

    use super::*;

    pub fn open(dir: &Path) -> Result<(Store, Durable), Error> {
        let identity = crate::tests::identity();
        Store::open(dir, &identity)
    }

    pub fn event(source_seq: u64, text: &str) -> Record {
        Record::Event(Event {
            source_seq,
            event_type: "item.delta".into(),
            priority: 2,
            emitted_at: String::new(),
            payload: serde_json::value::to_raw_value(text).unwrap(),
        })
    }

    pub fn commit(store: &mut Store, state: &mut Durable, records: &[Record]) {
        records.iter().for_each(|record| state.apply(record.clone()));
        store.commit(records, state).unwrap();
    }

    /// A journal of two writes, and the encoded state after the first.
    fn two_writes(dir: &Path) -> (Vec<u8>, Vec<u8>) {
        let (mut store, mut state) = open(dir).unwrap();
        commit(&mut store, &mut state, &[event(1, "line\nbreak")]);
        let after_first = encode(&state);
        commit(&mut store, &mut state, &[event(2, "b"), event(3, "c")]);
        (fs::read(dir.join(JOURNAL)).unwrap(), after_first)
    }

    fn start_of_last_line(content: &[u8]) -> usize {
        content[..content.len() - 1].iter().rposition(|byte| *byte == b'\n').unwrap() + 1
    }

    #[test]
    fn a_write_that_is_torn_at_any_byte_is_dropped_whole() {
        let dir = TempDir::new().unwrap();
        let (content, after_first) = two_writes(dir.path());
        for length in start_of_last_line(&content)..content.len() {
            assert_eq!(encode(&replay(dir.path(), &content[..length]).unwrap()), after_first);
        }

        fs::write(dir.path().join(JOURNAL), &content[..content.len() - 5]).unwrap();
        let (mut store, mut state) = open(dir.path()).unwrap();
        commit(&mut store, &mut state, &[event(2, "again")]);
        drop(store);
        assert_eq!(encode(&open(dir.path()).unwrap().1), encode(&state));
    }

    #[test]
    fn damage_or_another_format_is_refused_and_left_as_it_is() {
        let dir = TempDir::new().unwrap();
        let (content, _) = two_writes(dir.path());
        for (index, complaint) in [
            (FORMAT.len() - 2, "is not in a format that this release reads"),
            (FORMAT.len() + 20, "is damaged at line 2"),
            (start_of_last_line(&content) - 10, "is damaged at line 3"),
            (start_of_last_line(&content) - 1, "is damaged at line 3"),
        ] {
            let mut changed = content.clone();
            changed[index] ^= 2;
            fs::write(dir.path().join(JOURNAL), &changed).unwrap();
            assert!(open(dir.path()).unwrap_err().to_string().ends_with(complaint));
            assert_eq!(fs::read(dir.path().join(JOURNAL)).unwrap(), changed);
        }
    }

    #[test]
    fn a_stored_weight_below_that_of_the_events_is_not_believed() {
        let dir = TempDir::new().unwrap();
        let mut state = open(dir.path()).unwrap().1;
        state.apply(event(1, "a"));
        let mut state = serde_json::to_value(state).unwrap();
        state["outbox"]["bytes"] = 129.into();
        let content = [FORMAT, &encode(&state), &encode(&[Record::Acked(1)])].concat();
        assert_eq!(replay(dir.path(), &content).unwrap().outbox_bytes(), 0);
    }

    #[test]
    fn acknowledged_events_leave_the_file_and_the_rest_survive() {
        let dir = TempDir::new().unwrap();
        let (mut store, mut state) = open(dir.path()).unwrap();
        let text = "x".repeat(100_000);
        for seq in 1..=40 {
            commit(&mut store, &mut state, &[event(seq, &text), Record::Acked(seq - 1)]);
            assert!(dir.path().join(JOURNAL).metadata().unwrap().len() < 1_500_000);
        }
        drop(store);
        assert!(encode(&open(dir.path()).unwrap().1) == encode(&state));
    }

    #[test]
    fn the_directory_is_private_and_locked() {
        let parent = TempDir::new().unwrap();
        let dir = parent.path().join("state");
        let _held = open(&dir).unwrap();
        assert!(matches!(open(&dir), Err(Error::Locked(_))));
        let mode = |name| dir.join(name).metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!([".", JOURNAL, LOCK].map(mode), [0o700, 0o600, 0o600]);
    }
}

//! The state directory. The outbox and the command journal share one append-only file, so that a
//! command's result and its events are stored together or not at all.
//!
//! After the format line, each line is a CRC-32 and a JSON document: first the whole state, then
//! one array of records for each write.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use holdover_protocol::Identity;
use holdover_protocol::runner::{Durable, Record};
use serde::Serialize;

use crate::{Error, files};

const FORMAT: &[u8] = b"holdover-runner 1\n";
const JOURNAL: &str = "journal";
const LOCK: &str = "lock";

/// How much dead weight the file may carry, besides as much again as the outbox holds.
const SLACK_BYTES: u64 = 1024 * 1024;

#[derive(Debug)]
pub struct Store {
    dir: PathBuf,
    file: File,
    length: u64,
    /// What the last rewrite took for everything but events.
    fixed_length: u64,
    _lock: File,
}

impl Store {
    /// Locks the directory and reads its state. An empty one starts as `identity`.
    pub fn open(dir: &Path, identity: &Identity) -> Result<(Self, Durable), Error> {
        let lock = files::create_dir(dir)
            .and_then(|()| fs::set_permissions(dir, Permissions::from_mode(0o700)))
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
        let (file, length, fixed_length) = rewrite(dir, &durable)?;
        Ok((Self { dir: dir.into(), file, length, fixed_length, _lock: lock }, durable))
    }

    /// Makes `records` durable with one sync. `state` must include them already.
    pub fn commit(&mut self, records: &[Record], state: &Durable) -> Result<(), Error> {
        if self.length > self.fixed_length + 2 * state.outbox_bytes() + SLACK_BYTES {
            (self.file, self.length, self.fixed_length) = rewrite(&self.dir, state)?;
        } else if !records.is_empty() {
            let line = encode(&records);
            let written = self.file.write_all(&line).and_then(|()| self.file.sync_data());
            written.map_err(disk(&self.dir))?;
            self.length += line.len() as u64;
        }
        Ok(())
    }
}

/// Returns the new file, its length, and how much of that is not events.
fn rewrite(dir: &Path, state: &Durable) -> Result<(File, u64, u64), Error> {
    let content = [FORMAT, &encode(state)].concat();
    let file = files::replace(dir, JOURNAL, &content).map_err(disk(dir))?;
    let length = content.len() as u64;
    Ok((file, length, length.saturating_sub(state.outbox_bytes())))
}

fn replay(path: &Path, content: &[u8]) -> Result<Durable, Error> {
    let damaged = |line| Error::Damaged { path: path.into(), line };
    let body = content.strip_prefix(FORMAT).ok_or_else(|| Error::Format(path.into()))?;
    let mut lines = body.split_inclusive(|byte| *byte == b'\n').map(verify).zip(2..).peekable();
    let state = lines.next().and_then(|(json, _)| serde_json::from_slice(json?).ok());
    let mut state: Durable = state.ok_or_else(|| damaged(2))?;
    while let Some((json, number)) = lines.next() {
        // Each write is synced before the next, so only the last can be torn.
        if json.is_none() && lines.peek().is_none() {
            break;
        }
        let records = json.and_then(|json| serde_json::from_slice::<Vec<Record>>(json).ok());
        for record in records.ok_or_else(|| damaged(number))? {
            state.apply(record);
        }
    }
    Ok(state)
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(value).expect("stored types have string keys");
    [checksum(&json).as_bytes(), &json, b"\n"].concat()
}

fn verify(line: &[u8]) -> Option<&[u8]> {
    let (sum, json) = line.strip_suffix(b"\n")?.split_first_chunk::<9>()?;
    (sum == checksum(json).as_bytes()).then_some(json)
}

fn checksum(json: &[u8]) -> String {
    format!("{:08x} ", crc32fast::hash(json))
}

fn disk(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Disk { path: path.into(), cause }
}

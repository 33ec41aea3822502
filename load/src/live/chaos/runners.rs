//! What the Runners' side shows: their processes, their journals and their agents' memories.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use holdover_protocol::runner::{Durable, Record as Change};
use holdover_storage::RunId;
use holdover_storage::workload::Auditor;
use serde::Deserialize;

use super::breach::{Breach, Record};

/// Becomes the Runner, holding a lock on its session that the kernel frees when it exits. `$0` is a
/// directory, `$1` is `flock`, and `HOME` lies in the session's directory.
const LOCKING: &str = r#"session=${HOME%/*}; session=${session##*/}
exec 9>>"$0/$session.lock"; "$1" -n 9 || : >"$0/$session.second"; shift; exec "$@""#;

/// The command that starts a built-in Runner, and leaves its traces in `dir`.
pub fn command(dir: &Path) -> Result<Vec<OsString>> {
    locking(dir, [std::env::current_exe()?.into(), "runner".into()])
}

fn locking(dir: &Path, program: [OsString; 2]) -> Result<Vec<OsString>> {
    let flock = which::which("flock").context("this needs the program flock, from util-linux")?;
    let shell = ["/bin/sh", "-c", LOCKING].map(OsString::from);
    Ok([&shell[..], &[dir.into(), flock.into()], &program].concat())
}

pub fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn files(dir: &Path, extension: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    entries(dir).filter(move |path| path.extension().is_some_and(|it| it == extension))
}

fn session(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// The sessions that have a Runner now. Only for when no more are launched, as it tries their locks.
pub fn alive(dir: &Path) -> Vec<String> {
    let is_held = |path: &PathBuf| File::open(path).is_ok_and(|file| file.try_lock().is_err());
    files(dir, "lock").filter(is_held).map(|path| session(&path)).collect()
}

/// The sessions that have ever had two Runners at once.
pub fn doubled(dir: &Path) -> impl Iterator<Item = String> {
    files(dir, "second").map(|path| session(&path))
}

/// The prompt of every turn that any agent has begun.
pub fn prompts(sessions: &Path) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Memory {
        prompts: Vec<String>,
    }
    let mut prompts = Vec::new();
    for path in
        entries(sessions).flat_map(|dir| files(&dir.join("home/.holdover/scripted"), "json"))
    {
        prompts.extend(serde_json::from_slice::<Memory>(&fs::read(path)?)?.prompts);
    }
    Ok(prompts)
}

/// Holds the ACKs that Runners have stored against what Postgres has.
#[derive(Default)]
pub struct Acks {
    journals: HashMap<PathBuf, Journal>,
    unaudited: HashMap<RunId, u64>,
    pub audited: usize,
}

impl Acks {
    pub fn collect(&mut self, sessions: &Path) -> Result<()> {
        for path in
            entries(sessions).flat_map(|dir| entries(&dir)).map(|dir| dir.join("state/journal"))
        {
            if !self.journals.contains_key(&path)
                && let Ok(file) = File::open(&path)
            {
                self.journals.insert(path, Journal { file, unread: Vec::new(), state: None });
            }
        }
        for (path, journal) in &mut self.journals {
            let read = journal.read_on(&mut self.unaudited);
            read.with_context(|| format!("cannot follow {}", path.display()))?;
        }
        // Replaced, or removed with its Runner.
        self.journals.retain(|_, journal| journal.file.metadata().is_ok_and(|it| it.nlink() > 0));
        Ok(())
    }

    /// After an error, the same ACKs wait for the next audit.
    pub async fn audit(&mut self, auditor: &Auditor, record: &Record) -> Result<()> {
        let runs: Vec<_> = self.unaudited.keys().copied().collect();
        for (run, committed) in runs.iter().zip(auditor.cursors(&runs).await?) {
            let acked = self.unaudited.remove(run).unwrap_or_default();
            self.audited += 1;
            if acked.cast_signed() > committed {
                let what =
                    format!("run {run} acknowledged event {acked}, and had committed {committed}");
                record.breach(Breach::EventsAcknowledgedEarly, what);
            }
        }
        Ok(())
    }
}

struct Journal {
    file: File,
    unread: Vec<u8>,
    state: Option<Durable>,
}

impl Journal {
    /// After the format's line come the state and then changes, each line a checksum and JSON.
    fn read_on(&mut self, acks: &mut HashMap<RunId, u64>) -> Result<()> {
        self.file.read_to_end(&mut self.unread)?;
        let whole = self.unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let text = String::from_utf8(self.unread.drain(..whole).collect())?;
        for line in text.lines().filter(|line| !line.starts_with("holdover-runner ")) {
            let (_, json) = line.split_once(' ').context("a line has no checksum")?;
            let Some(state) = &mut self.state else {
                self.state = Some(serde_json::from_str(json)?);
                continue;
            };
            for change in serde_json::from_str::<Vec<Change>>(json)? {
                let before = state.acked();
                state.apply(change);
                if state.acked() > before {
                    let furthest = acks.entry(state.identity().run_id.parse()?).or_default();
                    *furthest = state.acked().max(*furthest);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Child, Command, Stdio};

    use super::*;

    #[test]
    fn a_second_runner_is_noticed_only_beside_a_live_one_of_its_session() {
        let dir = tempfile::TempDir::new().unwrap();
        let words = locking(dir.path(), ["cat".into(), "-".into()]).unwrap();
        let start = |session: &str| {
            let mut command = Command::new(&words[0]);
            command.args(&words[1..]).env("HOME", format!("/sessions/{session}/home"));
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
            child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            child
        };
        let end = |mut child: Child| child.wait().map(drop).unwrap();
        end(start("a"));
        let (a, b) = (start("a"), start("b"));
        assert_eq!((alive(dir.path()).len(), doubled(dir.path()).count()), (2, 0));
        end(start("b"));
        assert_eq!(Vec::from_iter(doubled(dir.path())), ["b"]);
        [a, b].into_iter().for_each(end);
    }
}

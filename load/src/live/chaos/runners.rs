//! The Runners as the kernel and their own files show them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;
use serde::Deserialize;

use super::{entries, files};

/// Becomes the Runner, holding a lock on its session that the kernel frees when it exits. `$0` is
/// where to leave the traces, `$1` is `flock`, and `HOME` lies in the session's directory.
const WRAPPER: &str = r#"session=${HOME%/*}; trace=$0/${session##*/}
exec 9>>"$trace.lock"; "$1" -n 9 || : >"$trace.second"; echo $$ >"$trace.pid"; shift; exec "$@""#;

pub struct Runners {
    /// Where [`WRAPPER`] leaves a few files for each session.
    pub traces: PathBuf,
    /// The `state_dir` of their environment.
    pub disk: PathBuf,
}

impl Runners {
    /// The command that starts a built-in Runner.
    pub fn command(&self) -> Result<Vec<OsString>> {
        self.wrap([std::env::current_exe()?.into(), "runner".into()])
    }

    fn wrap(&self, program: [OsString; 2]) -> Result<Vec<OsString>> {
        let flock =
            which::which("flock").context("this needs the program flock, from util-linux")?;
        let shell = ["/bin/sh", "-c", WRAPPER].map(OsString::from);
        Ok([&shell[..], &[self.traces.clone().into(), flock.into()], &program].concat())
    }

    /// The sessions that have a Runner now. Only for when no more are launched, as it tries their locks.
    pub fn alive(&self) -> impl Iterator<Item = String> {
        let is_held = |path: &PathBuf| File::open(path).is_ok_and(|file| file.try_lock().is_err());
        files(&self.traces, "lock").filter(is_held).map(|path| session(&path))
    }

    /// The sessions that have ever had two Runners at once.
    pub fn doubled(&self) -> impl Iterator<Item = String> {
        files(&self.traces, "second").map(|path| session(&path))
    }

    /// Sends SIGKILL to the session's Runner. False if it has none.
    pub fn kill(&self, session: &str) -> bool {
        let runner = || {
            let pid = fs::read_to_string(self.traces.join(format!("{session}.pid"))).ok()?;
            let pid = pid.trim().parse().ok()?;
            // Once the Runner has exited, its pid may be another's.
            let (words, dir) =
                (Process::new(pid).ok()?.cmdline().ok()?, self.sessions().join(session));
            words.iter().any(|word| Path::new(word) == dir).then(|| Pid::from_raw(pid))
        };
        runner().is_some_and(|pid| kill(pid, Signal::SIGKILL).is_ok())
    }

    /// The prompt of every turn that any agent has begun, from the agents' own files.
    pub fn prompts(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Memory {
            prompts: Vec<String>,
        }
        let memories = |dir: PathBuf| files(&dir.join("home/.holdover/scripted"), "json");
        let mut prompts = Vec::new();
        for path in entries(&self.sessions()).flat_map(memories) {
            prompts.extend(serde_json::from_slice::<Memory>(&fs::read(path)?)?.prompts);
        }
        Ok(prompts)
    }

    /// Where each launch's journal is, if it has one.
    pub fn journals(&self) -> impl Iterator<Item = PathBuf> {
        entries(&self.sessions()).flat_map(|dir| entries(&dir)).map(|dir| dir.join("state/journal"))
    }

    pub fn logs(&self) -> impl Iterator<Item = PathBuf> {
        entries(&self.sessions()).flat_map(|dir| files(&dir, "log"))
    }

    fn sessions(&self) -> PathBuf {
        self.disk.join("sessions")
    }
}

fn session(trace: &Path) -> String {
    trace.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Child, Command, Stdio};

    use super::*;

    #[test]
    fn a_second_runner_is_noticed_only_beside_a_live_one_of_its_session() {
        let dir = tempfile::TempDir::new().unwrap();
        let runners = Runners { traces: dir.path().into(), disk: dir.path().into() };
        let words = runners.wrap(["cat".into(), "-".into()]).unwrap();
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
        assert!(!runners.kill("a"), "a process that does not name the session is no Runner");
        assert_eq!((runners.alive().count(), runners.doubled().count()), (2, 0));
        end(start("b"));
        assert_eq!(Vec::from_iter(runners.doubled()), ["b"]);
        [a, b].into_iter().for_each(end);
    }
}

//! Processes as `/proc` shows them.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Stat;

use super::until;

/// One process. A later one with the same pid is not equal to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    started: u64,
}

impl Process {
    /// The live process with this pid.
    pub fn find(pid: i32) -> Option<Self> {
        let stat = stat(pid).filter(|stat| !matches!(stat.state, 'Z' | 'X'))?;
        Some(Self { pid, started: stat.starttime })
    }

    /// A child that nobody has waited for yet, alive or not.
    pub fn of_child(child: &Child) -> Self {
        let pid = child.id().cast_signed();
        Self { pid, started: stat(pid).unwrap().starttime }
    }

    /// The live processes with this `TMPDIR`, which servers and Runners hand down.
    pub fn all_with_tmpdir(tmpdir: &Path) -> Vec<Self> {
        let all = procfs::process::all_processes().unwrap().flatten();
        let ours = |process: &Self| {
            process.environment().get(OsStr::new("TMPDIR")).is_some_and(|dir| dir == tmpdir)
        };
        all.filter_map(|process| Self::find(process.pid)).filter(ours).collect()
    }

    /// The live processes that work under this directory, or name it on their command lines.
    pub fn all_under(dir: &Path) -> Vec<Self> {
        let dir = dir.canonicalize().unwrap();
        let is_there = |process: &procfs::process::Process| {
            process.cmdline().unwrap_or_default().concat().contains(dir.to_str().unwrap())
                || process.cwd().is_ok_and(|cwd| cwd.starts_with(&dir))
        };
        let all = procfs::process::all_processes().unwrap().flatten();
        all.filter(is_there).filter_map(|process| Self::find(process.pid)).collect()
    }

    pub fn is_runner(self) -> bool {
        self.flag("--runner-id").is_some()
    }

    pub fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }

    pub fn parent(self) -> Option<Self> {
        Self::find(stat(self.pid)?.ppid)
    }

    /// Whether every thread has heeded a SIGSTOP.
    pub fn is_frozen(self) -> bool {
        let threads = procfs::process::Process::new(self.pid).unwrap().tasks().unwrap();
        threads.flatten().flat_map(|thread| thread.stat()).all(|stat| stat.state == 'T')
    }

    pub fn arguments(self) -> Vec<String> {
        procfs::process::Process::new(self.pid).and_then(|it| it.cmdline()).unwrap_or_default()
    }

    pub fn environment(self) -> HashMap<OsString, OsString> {
        procfs::process::Process::new(self.pid).and_then(|it| it.environ()).unwrap_or_default()
    }

    /// The value of a flag on its command line.
    pub fn flag(self, name: &str) -> Option<String> {
        self.arguments().into_iter().skip_while(|argument| argument != name).nth(1)
    }

    /// Does nothing to a process that has exited.
    pub fn signal(self, signal: Signal) {
        if self.is_alive() {
            let _ = kill(Pid::from_raw(self.pid), signal);
        }
    }

    pub async fn exited(self) {
        until(&format!("process {} to exit", self.pid), async || !self.is_alive()).await;
    }
}

fn stat(pid: i32) -> Option<Stat> {
    procfs::process::Process::new(pid).and_then(|process| process.stat()).ok()
}

//! A Runner's process, told from any later one with the same pid.

use holdover_protocol::Identity;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getsid};
use procfs::ProcError;
use procfs::process::Stat;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// Clock ticks from the kernel's boot to the process's start.
    pub start: u64,
}

fn stat(pid: u32) -> Result<Stat, ProcError> {
    procfs::process::Process::new(pid.cast_signed())?.stat()
}

/// The state is that of the first thread. Others can outlive it, and still write and hold locks.
fn is_running(stat: &Stat) -> bool {
    !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1
}

impl Process {
    pub(super) fn of(pid: u32) -> Result<Self, ProcError> {
        Ok(Self { pid, start: stat(pid)?.starttime })
    }

    /// Finds a Runner that another controller launched, for an import.
    ///
    /// It is the one process here that has the Runner's ids on its command line and leads a
    /// session. Only such a one can be ended with its agent and nothing else. This blocks.
    pub(crate) fn of_runner(identity: &Identity) -> Option<Self> {
        let flags = [
            ["--runner-id", &identity.runner_instance_id],
            ["--environment-lease-id", &identity.environment_lease_id],
            ["--session-id", &identity.normalized_session_id],
        ];
        let runner = |process: procfs::process::Process| {
            let (stat, arguments) = (process.stat().ok()?, process.cmdline().ok()?);
            let named = flags.iter().all(|flag| arguments.windows(2).any(|pair| pair == flag));
            let found = Self { pid: stat.pid.cast_unsigned(), start: stat.starttime };
            (named && stat.session == stat.pid).then_some(found)
        };
        let mut runners = procfs::process::all_processes().ok()?.flatten().filter_map(runner);
        runners.next().filter(|_| runners.next().is_none())
    }

    /// True only on proof. A failure to look, as for want of a file descriptor, proves nothing.
    pub(super) fn has_exited(self) -> bool {
        match stat(self.pid) {
            Ok(stat) => stat.starttime != self.start || !is_running(&stat),
            // `/proc` can be mounted so that it hides other users' processes.
            Err(ProcError::NotFound(_)) => {
                kill(Pid::from_raw(self.pid.cast_signed()), None) == Err(nix::Error::ESRCH)
            }
            Err(_) => false,
        }
    }

    /// Signals the session that this process leads, which its agent and the agent's children are in
    /// too. Says whether anything in it was still running.
    pub(super) fn signal_session(self, signal: Signal) -> bool {
        // The kernel does not reuse a pid while a session goes by it.
        if stat(self.pid).is_ok_and(|stat| stat.starttime != self.start) {
            return false;
        }
        let Ok(processes) = std::fs::read_dir("/proc") else { return true };
        let pids = processes.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        // Reading every process's `stat` is slow on a machine with thousands of Runners.
        let leader = Pid::from_raw(self.pid.cast_signed());
        let elsewhere = |pid| getsid(Some(Pid::from_raw(pid))).is_ok_and(|sid| sid != leader);
        let candidates = pids.filter(|pid: &i32| !elsewhere(*pid));
        let stats = candidates.filter_map(|pid| stat(pid.cast_unsigned()).ok());
        let members =
            stats.filter(|stat| stat.session == self.pid.cast_signed() && is_running(stat));
        members.inspect(|member| _ = kill(Pid::from_raw(member.pid), signal)).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_runs_until_its_last_thread_has_ended() {
        let mut stat = stat(std::process::id()).unwrap();
        (stat.state, stat.num_threads) = ('Z', 2);
        assert!(is_running(&stat));
        stat.num_threads = 1;
        assert!(!is_running(&stat));
    }
}

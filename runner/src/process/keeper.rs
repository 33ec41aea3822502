//! The process between the Runner and a command, which sees to it that nothing of the command is
//! left. Agents start tools in sessions of their own, which no signal to a group reaches. But the
//! keeper inherits every orphan below it, so it has children for as long as any of them lives. It
//! also outlives a Runner that is killed.

use std::ffi::{OsStr, OsString};
use std::io;
use std::process::Command;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getppid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::family::descendants;

/// Less than the second that a server leaves between SIGTERM and SIGKILL.
const TERM_PATIENCE: Duration = Duration::from_millis(500);
pub(super) const KILL_PATIENCE: Duration = Duration::from_secs(5);
pub(super) const POLL: Duration = Duration::from_millis(10);

/// Exit statuses as a shell gives them.
pub(super) const CANNOT_RUN: i32 = 127;
pub(super) const BY_SIGNAL: i32 = 128;

/// Runs `command` until it exits, SIGTERM comes or `runner` dies. Gives the status to exit with.
pub async fn keep(runner: &OsStr, command: &[OsString]) -> i32 {
    watch(runner, command).await.unwrap_or_else(|error| {
        eprintln!("cannot run {}: {error}", command[0].display());
        CANNOT_RUN
    })
}

async fn watch(runner: &OsStr, command: &[OsString]) -> io::Result<i32> {
    let mut terminate = signal(SignalKind::terminate())?;
    // The kernel sends this, with SIGCONT, to a keeper that is stopped when its Runner dies.
    let mut hangup = signal(SignalKind::hangup())?;
    let mut child_exited = signal(SignalKind::child())?;
    prctl::set_name(c"holdover-keeper")?;
    prctl::set_child_subreaper(true)?;
    prctl::set_pdeathsig(Signal::SIGTERM)?;
    if *getppid().to_string() != *runner {
        return Err(io::Error::other("the Runner has exited"));
    }
    let first = Command::new(&command[0]).args(&command[1..]).spawn()?.id();
    let mut children = Children { first: Pid::from_raw(first.cast_signed()), status: None };
    while children.status.is_none() {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = hangup.recv() => break,
            _ = child_exited.recv() => { children.reap(); }
        }
    }
    children.end().await;
    Ok(children.status.unwrap_or(BY_SIGNAL + Signal::SIGKILL as i32))
}

struct Children {
    /// The command itself.
    first: Pid,
    /// The first's, once it has exited.
    status: Option<i32>,
}

impl Children {
    /// Says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, status)) => (pid, status),
                Ok(WaitStatus::Signaled(pid, signal, _)) => (pid, BY_SIGNAL + signal as i32),
                // One was reaped, but nix has no name for the real-time signal that ended it.
                Err(nix::Error::EINVAL) if kill(self.first, None).is_err() => {
                    (self.first, BY_SIGNAL)
                }
                Err(nix::Error::EINVAL) => continue,
                Err(nix::Error::ECHILD) => return false,
                _ => return true,
            };
            if pid == self.first {
                self.status.get_or_insert(status);
            }
        }
    }

    async fn end(&mut self) {
        let signal_all = |signal| {
            descendants(Pid::this()).into_iter().for_each(|pid| _ = kill(pid, signal));
        };
        let began = Instant::now();
        if self.reap() {
            signal_all(Signal::SIGTERM);
        }
        while self.reap() && began.elapsed() < KILL_PATIENCE {
            if began.elapsed() >= TERM_PATIENCE {
                signal_all(Signal::SIGKILL);
            }
            sleep(POLL).await;
        }
    }
}

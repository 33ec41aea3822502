//! Runners are made to outlive their servers, so whoever starts a server for a while must end them.

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getsid};

/// Each round ends one generation of descendants.
const MAX_ROUNDS: usize = 32;

/// While this exists, a descendant that loses its parent becomes our child. Dropping it ends them.
pub struct Orphans {
    /// Children of the shell that became this process.
    inherited: Vec<Pid>,
}

impl Orphans {
    pub fn adopt() -> Result<Self> {
        prctl::set_child_subreaper(true).context("cannot keep track of child processes")?;
        Ok(Self { inherited: detached_children() })
    }
}

impl Drop for Orphans {
    fn drop(&mut self) {
        for _ in 0..MAX_ROUNDS {
            let mut ours = detached_children();
            ours.retain(|child| !self.inherited.contains(child));
            if ours.is_empty() {
                return;
            }
            // Until we collect a child, its pid cannot be anyone else's.
            for child in ours {
                if kill(child, Signal::SIGKILL).is_ok() {
                    let _ = waitpid(child, None);
                }
            }
        }
    }
}

/// Every server and Runner is in a session other than ours.
fn detached_children() -> Vec<Pid> {
    let (us, session) = (Pid::this().as_raw(), getsid(None).map(Pid::as_raw));
    let processes = procfs::process::all_processes().into_iter().flatten();
    let stats = processes.filter_map(|process| process.ok()?.stat().ok());
    let children = stats.filter(|stat| stat.ppid == us && Ok(stat.session) != session);
    children.map(|stat| Pid::from_raw(stat.pid)).collect()
}

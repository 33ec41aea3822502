//! A Postgres program as our child: out of the terminal's reach, and ending when we do.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::{Pid, getppid, setsid};

use super::Shutdown;

const POLL: Duration = Duration::from_millis(5);
/// How long each signal gets before a harder one follows.
const STOP_LIMIT: Duration = Duration::from_secs(20);

pub(super) struct Process {
    child: Child,
    /// Keeps the thread that spawned the child alive: Linux signals a child when that thread
    /// ends, not when the process does.
    _parent_thread: mpsc::Sender<()>,
}

impl Process {
    /// The child and all its descendants inherit `shared`, under the same descriptor number.
    pub fn spawn(mut command: Command, shared: &File) -> io::Result<Process> {
        detach(&mut command, shared);
        let (report, spawned) = mpsc::channel();
        let (parent_thread, released) = mpsc::channel();
        thread::Builder::new().name("postgres-parent".into()).spawn(move || {
            let _ = report.send(command.spawn());
            let _ = released.recv();
        })?;
        let child = spawned.recv().map_err(io::Error::other)??;
        Ok(Process { child, _parent_thread: parent_thread })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    pub fn stop(&mut self, how: Shutdown) -> io::Result<()> {
        let signals = match how {
            Shutdown::Fast => &[Signal::SIGINT, Signal::SIGQUIT, Signal::SIGKILL][..],
            Shutdown::Crash => &[Signal::SIGQUIT, Signal::SIGKILL],
        };
        let pid = Pid::from_raw(self.id().cast_signed());
        // Until we collect its status, the pid cannot be anyone else's.
        for &signal in signals {
            if self.exit_status()?.is_none() {
                kill(pid, signal)?;
                kill(pid, Signal::SIGCONT)?;
                poll(STOP_LIMIT, || self.exit_status())?;
            }
        }
        self.exit_status()?.map(drop).ok_or_else(|| io::ErrorKind::TimedOut.into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The quickest way down, and it loses nothing that was committed.
        if let Err(error) = self.stop(Shutdown::Crash) {
            tracing::warn!(pid = self.id(), %error, "cannot stop the development Postgres");
        }
    }
}

#[allow(unsafe_code)] // Only `pre_exec` can make these calls in the child.
fn detach(command: &mut Command, shared: &File) {
    let (shared, parent) = (shared.as_raw_fd(), Pid::this());
    // SAFETY: the closure makes only async-signal-safe system calls and does not allocate.
    // `shared` stays open, because `Process::spawn` borrows it until the child has started.
    unsafe {
        command.pre_exec(move || {
            // Ctrl-C goes to the terminal's foreground group; we stop Postgres ourselves, last.
            setsid()?;
            fcntl(BorrowedFd::borrow_raw(shared), FcntlArg::F_SETFD(FdFlag::empty()))?;
            // A shell starts its background jobs with this signal ignored.
            signal(Signal::SIGQUIT, SigHandler::SigDfl)?;
            // This runs after the change of user, which would clear it.
            #[cfg(target_os = "linux")]
            nix::sys::prctl::set_pdeathsig(Signal::SIGQUIT)?;
            if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
        });
    }
}

/// Calls `check` until it has a value, or gives `None` after `limit`.
pub(super) fn poll<T>(
    limit: Duration,
    mut check: impl FnMut() -> io::Result<Option<T>>,
) -> io::Result<Option<T>> {
    let deadline = Instant::now() + limit;
    loop {
        let found = check()?;
        if found.is_some() || Instant::now() >= deadline {
            return Ok(found);
        }
        thread::sleep(POLL);
    }
}

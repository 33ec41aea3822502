//! Running a command under a keeper, with its diagnostics going to the Runner's log.

mod family;
pub mod keeper;

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{fmt, io};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::family::Birth;
use self::keeper::{BY_SIGNAL, CANNOT_RUN, KILL_PATIENCE, POLL};
use crate::invocation::{self, KEEPER};
use crate::log::Log;
use crate::provider::{Environment, ProviderError};

/// For the last of a command's diagnostics, should something else hold their pipe open.
const LAST_DIAGNOSTICS_PATIENCE: Duration = Duration::from_secs(1);

/// How long an agent has to save its session and exit, once its input is closed.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// Makes a command's standard input and output, given the pipe for its diagnostics.
type Streams = fn(&io::PipeWriter) -> io::Result<[Stdio; 2]>;

pub struct Program<'a> {
    pub command: &'a [String],
    pub workspace: &'a Path,
    /// It inherits no other variable.
    pub environment: &'a Environment,
    pub log: &'a Log,
}

/// A running command, and all that it has started.
#[derive(Clone)]
pub struct ProcessTree {
    keeper: Pid,
    unwanted: CancellationToken,
    exit: Shared<BoxFuture<'static, Exit>>,
}

#[derive(Debug, Clone, Default)]
pub struct Exit {
    status: Option<i32>,
    /// Redacted.
    last_diagnostics: String,
}

impl Program<'_> {
    /// Starts it with no input. Its output is diagnostics too.
    pub fn spawn(self) -> Result<ProcessTree, ProviderError> {
        let (tree, ..) =
            self.start(|diagnostics| Ok([Stdio::null(), diagnostics.try_clone()?.into()]))?;
        Ok(tree)
    }

    pub fn spawn_piped(self) -> Result<(ProcessTree, ChildStdin, ChildStdout), ProviderError> {
        let (tree, pipes) = self.start(|_| Ok([Stdio::piped(), Stdio::piped()]))?;
        let (input, output) = pipes.expect("they were asked for");
        Ok((tree, input, output))
    }

    fn start(
        self,
        streams: Streams,
    ) -> Result<(ProcessTree, Option<(ChildStdin, ChildStdout)>), ProviderError> {
        std::fs::create_dir_all(self.workspace).map_err(|error| {
            ProviderError::Refused(format!("cannot create {}: {error}", self.workspace.display()))
        })?;
        let (mut child, diagnostics) = self
            .start_keeper(streams)
            .map_err(|error| ProviderError::Failed(format!("cannot start a process: {error}")))?;
        let keeper = Pid::from_raw(child.id().expect("it has not been waited for").cast_signed());
        let pipes = child.stdin.take().zip(child.stdout.take());
        let unwanted = CancellationToken::new();
        let copying = AbortOnDropHandle::new(tokio::spawn(self.log.clone().copy(diagnostics)));
        let exit = tokio::spawn(wait(child, keeper, unwanted.clone(), copying));
        let exit = exit.map(Result::unwrap_or_default).boxed().shared();
        Ok((ProcessTree { keeper, unwanted, exit }, pipes))
    }

    fn start_keeper(&self, streams: Streams) -> io::Result<(Child, pipe::Receiver)> {
        // Should the keeper be killed, its children pass to the Runner.
        prctl::set_child_subreaper(true)?;
        let (program, args) = invocation::helper(KEEPER, &std::process::id().to_string());
        let (diagnostics, stderr) = io::pipe()?;
        let [stdin, stdout] = streams(&stderr)?;
        let mut command = Command::new(program);
        command.args(args).args(self.command).current_dir(self.workspace);
        // A group of its own, but the Runner's session, by which a server ends them all.
        command.env_clear().envs(self.environment).process_group(0);
        let diagnostics = pipe::Receiver::from_owned_fd(diagnostics.into())?;
        Ok((command.stdin(stdin).stdout(stdout).stderr(stderr).spawn()?, diagnostics))
    }
}

async fn wait(
    mut child: Child,
    keeper: Pid,
    unwanted: CancellationToken,
    copying: AbortOnDropHandle<String>,
) -> Exit {
    let birth = Birth::of(keeper);
    if unwanted.run_until_cancelled(child.wait()).await.is_none() {
        end_keeper(&mut child, keeper).await;
    }
    let status = child.wait().await.ok();
    if let Some(birth) = birth.filter(|_| status.is_none_or(|it| it.signal().is_some())) {
        kill_orphans(birth).await;
    }
    let last_diagnostics =
        timeout(LAST_DIAGNOSTICS_PATIENCE, copying).await.ok().and_then(Result::ok);
    Exit {
        status: status.and_then(|it| it.code().or(it.signal().map(|signal| BY_SIGNAL + signal))),
        last_diagnostics: last_diagnostics.unwrap_or_default(),
    }
}

/// SIGCONT comes first, since a keeper that is stopped would notice nothing.
async fn end_keeper(child: &mut Child, keeper: Pid) {
    for (signal, patience) in [
        (Signal::SIGCONT, EXIT_PATIENCE),
        (Signal::SIGTERM, KILL_PATIENCE + EXIT_PATIENCE),
        (Signal::SIGKILL, Duration::ZERO),
    ] {
        let _ = kill(keeper, signal);
        if timeout(patience, child.wait()).await.is_ok() {
            return;
        }
    }
}

/// Kills what a dead keeper has left to the Runner. Their own children follow in the next round.
/// A Runner has one keeper at a time, and any child that is older came with the process.
async fn kill_orphans(keeper: Birth) {
    let began = Instant::now();
    while began.elapsed() < KILL_PATIENCE {
        let orphans = family::children_born_after(keeper);
        if orphans.is_empty() {
            return;
        }
        for orphan in orphans {
            let _ = kill(orphan, Signal::SIGKILL);
            let _ = waitpid(orphan, Some(WaitPidFlag::WNOHANG));
        }
        sleep(POLL).await;
    }
}

impl ProcessTree {
    /// The command's own process, while it runs.
    pub fn pid(&self) -> Option<u32> {
        family::descendants(self.keeper).first().map(|pid| pid.as_raw().cast_unsigned())
    }

    pub fn includes(&self, pid: i32) -> bool {
        family::descends_from(pid, self.keeper)
    }

    /// Waits until nothing of it is left.
    pub async fn exited(&self) -> Exit {
        self.exit.clone().await
    }

    /// Gives it [`EXIT_PATIENCE`] to exit by itself, and then ends it.
    pub async fn end(&self) -> Exit {
        self.unwanted.cancel();
        self.exited().await
    }
}

impl Exit {
    pub fn is_success(&self) -> bool {
        self.status == Some(0)
    }

    pub fn never_ran(&self) -> bool {
        self.status == Some(CANNOT_RUN)
    }
}

/// Completes a sentence that begins with the command's name.
impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signal = self.status.and_then(|status| Signal::try_from(status - BY_SIGNAL).ok());
        match (signal, self.status) {
            (Some(signal), _) => write!(f, "was ended by {signal}")?,
            (None, Some(status)) => write!(f, "exited with status {status}")?,
            (None, None) => f.write_str("exited")?,
        }
        match self.last_diagnostics.trim() {
            "" => Ok(()),
            last_diagnostics => write!(f, ". Its last diagnostics:\n{last_diagnostics}"),
        }
    }
}

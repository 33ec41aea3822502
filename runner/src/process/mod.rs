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
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::keeper::{BY_SIGNAL, CANNOT_RUN, KILL_PATIENCE};
use crate::invocation::{self, KEEPER};
use crate::log::Log;
use crate::provider::{Environment, ProviderError};

/// For the last of a command's diagnostics, should something else hold their pipe open.
const LAST_WORDS_PATIENCE: Duration = Duration::from_secs(1);

pub struct Program<'a> {
    pub command: &'a [String],
    pub workspace: &'a Path,
    /// All that it gets.
    pub environment: &'a Environment,
    pub log: &'a Log,
}

/// A running command, and all that it has started.
#[derive(Clone)]
pub struct Kept {
    keeper: Pid,
    unwanted: CancellationToken,
    exit: Shared<BoxFuture<'static, Exit>>,
}

#[derive(Debug, Clone, Default)]
pub struct Exit {
    status: Option<i32>,
    /// Redacted.
    last_words: String,
}

impl Program<'_> {
    /// Starts it with no input. Its output is diagnostics too.
    pub fn run(self) -> Result<Kept, ProviderError> {
        self.spawn(false).map(|(kept, _)| kept)
    }

    pub fn converse(self) -> Result<(Kept, ChildStdin, ChildStdout), ProviderError> {
        let (kept, pipes) = self.spawn(true)?;
        let (input, output) = pipes.expect("they were asked for");
        Ok((kept, input, output))
    }

    fn spawn(
        self,
        piped: bool,
    ) -> Result<(Kept, Option<(ChildStdin, ChildStdout)>), ProviderError> {
        std::fs::create_dir_all(self.workspace).map_err(|error| {
            ProviderError::Refused(format!("cannot create {}: {error}", self.workspace.display()))
        })?;
        let (mut child, diagnostics) = self
            .start_keeper(piped)
            .map_err(|error| ProviderError::Failed(format!("cannot start a process: {error}")))?;
        let keeper = Pid::from_raw(child.id().expect("it has not been waited for").cast_signed());
        let pipes = child.stdin.take().zip(child.stdout.take());
        let unwanted = CancellationToken::new();
        let copying = AbortOnDropHandle::new(tokio::spawn(self.log.clone().copy(diagnostics)));
        let exit = tokio::spawn(wait(child, keeper, unwanted.clone(), copying));
        let exit = exit.map(Result::unwrap_or_default).boxed().shared();
        Ok((Kept { keeper, unwanted, exit }, pipes))
    }

    fn start_keeper(&self, piped: bool) -> io::Result<(Child, pipe::Receiver)> {
        let (program, args) = invocation::helper(KEEPER, &std::process::id().to_string());
        let (diagnostics, stderr) = io::pipe()?;
        let mut command = Command::new(program);
        command.args(args).args(self.command).current_dir(self.workspace);
        // A group of its own, but the Runner's session, by which a server ends them all.
        command.env_clear().envs(self.environment).process_group(0);
        match piped {
            true => command.stdin(Stdio::piped()).stdout(Stdio::piped()),
            false => command.stdin(Stdio::null()).stdout(stderr.try_clone()?),
        };
        let diagnostics = pipe::Receiver::from_owned_fd(diagnostics.into())?;
        Ok((command.stderr(stderr).spawn()?, diagnostics))
    }
}

async fn wait(
    mut child: Child,
    keeper: Pid,
    unwanted: CancellationToken,
    copying: AbortOnDropHandle<String>,
) -> Exit {
    if unwanted.run_until_cancelled(child.wait()).await.is_none() {
        let _ = kill(keeper, Signal::SIGTERM);
        let _ = timeout(KILL_PATIENCE + LAST_WORDS_PATIENCE, child.wait()).await;
    }
    // This finds something only if the keeper itself was killed or is stuck.
    let _ = killpg(keeper, Signal::SIGKILL);
    let status = child.wait().await.ok();
    let last_words = timeout(LAST_WORDS_PATIENCE, copying).await.ok().and_then(Result::ok);
    Exit {
        status: status.and_then(|it| it.code().or(it.signal().map(|signal| BY_SIGNAL + signal))),
        last_words: last_words.unwrap_or_default(),
    }
}

impl Kept {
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

    /// Gives it `patience` to exit by itself.
    pub async fn end(&self, patience: Duration) -> Exit {
        if timeout(patience, self.exited()).await.is_err() {
            self.unwanted.cancel();
        }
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
        match self.last_words.trim() {
            "" => Ok(()),
            last_words => write!(f, ". Its last diagnostics:\n{last_words}"),
        }
    }
}

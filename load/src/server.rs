//! `holdover serve` as a child of this process, which must be `holdover` too.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, setsid};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::ChildStdout;
use tokio::time::{sleep, timeout};

/// What precedes the URL in the one line that `serve` prints on stdout.
pub const LISTENING: &str = "Listening on ";

/// For a start, and for a graceful exit.
const PATIENCE: Duration = Duration::from_secs(60);
const LOG_LINES: usize = 20;

/// It listens on a free loopback port. Dropping it kills it.
pub struct ServerProcess {
    pub address: SocketAddr,
    child: KillOnDrop,
    log: PathBuf,
}

struct KillOnDrop(Child);

impl ServerProcess {
    /// It has no variables but those that `prepare` gives it. Its log goes beside `config`.
    pub async fn start(
        name: &str,
        config: &Path,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<Self> {
        let log = config.with_file_name(format!("{name}.log"));
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("serve").arg("--config").arg(config);
        prepare(command.env_clear().env("HOLDOVER_LISTEN", "127.0.0.1:0"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        end_with_this_process(&mut command);
        let mut child =
            KillOnDrop(command.spawn().with_context(|| format!("cannot start {name}"))?);
        let address = timeout(PATIENCE, child.address()).await.map_err(Into::into).flatten();
        let address = address.with_context(|| format!("{name} did not start:\n{}", tail(&log)))?;
        Ok(Self { address, child, log })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }

    /// SIGKILL.
    pub fn kill(&mut self) -> Result<()> {
        self.child.0.kill().context("cannot kill a server")
    }

    pub(crate) fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.0.try_wait()?)
    }

    /// Does nothing once it has exited, when its pid may be another's.
    pub(crate) fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.exit_status()?.is_none() {
            kill(Pid::from_raw(self.pid().cast_signed()), signal)?;
        }
        Ok(())
    }

    /// SIGTERM, and then the wait for a graceful exit.
    pub(crate) async fn stop(mut self) -> Result<()> {
        self.signal(Signal::SIGTERM)?;
        let exit = async {
            loop {
                match self.exit_status()? {
                    Some(status) => return anyhow::Ok(status),
                    None => sleep(Duration::from_millis(10)).await,
                }
            }
        };
        let status = timeout(PATIENCE, exit).await.context("a server ignored SIGTERM")??;
        ensure!(status.success(), "a server ended with {status}:\n{}", self.last_log_lines());
        Ok(())
    }

    pub fn last_log_lines(&self) -> String {
        tail(&self.log)
    }
}

fn tail(log: &Path) -> String {
    let log = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
}

impl KillOnDrop {
    async fn address(&mut self) -> Result<SocketAddr> {
        let stdout = ChildStdout::from_std(self.0.stdout.take().context("it has no stdout")?)?;
        let line = BufReader::new(stdout).lines().next_line().await?.unwrap_or_default();
        let url = line.strip_prefix(LISTENING).context("it exited")?;
        Ok(url.trim_start_matches("http://").parse()?)
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}

/// Puts the child out of Ctrl-C's reach, and ends it if this process is killed.
#[allow(unsafe_code)] // Only `pre_exec` can make these calls in the child.
fn end_with_this_process(command: &mut Command) {
    // SAFETY: the closure makes two async-signal-safe system calls and does not allocate.
    unsafe {
        command.pre_exec(|| {
            setsid()?;
            Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
        });
    }
}

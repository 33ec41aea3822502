//! Running a program on the server's machine, such as `ssh` or an operator's script.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

use super::{Fault, MAX_REPLY_BYTES, tail};

const STDERR_BYTES: usize = 2048;
/// What a program has left running may keep its pipes open for good.
const DRAIN: Duration = Duration::from_millis(250);

/// The end of what a program printed.
pub(crate) struct Output {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Its stdout, if it succeeded.
    pub fn success(self, what: &str) -> Result<String, Fault> {
        if self.code == Some(0) { Ok(self.stdout) } else { Err(self.failure(what)) }
    }

    pub fn failure(&self, what: &str) -> Fault {
        let ending = match self.code {
            Some(code) => format!("exited with {code}"),
            None => "was killed".into(),
        };
        // The last words are the likeliest to name the cause.
        let said = tail(&self.stderr, 500);
        Fault::new(format!("{what} {ending}. {said}"))
    }
}

/// It has the server's environment, but for Holdover's own variables.
pub(super) fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"HOLDOVER_") || name == "DATABASE_URL" {
            command.env_remove(name);
        }
    }
    command
}

/// The program is killed after `limit`, or when this is dropped.
pub(super) async fn run(
    mut command: Command,
    stdin: &[u8],
    limit: Duration,
) -> Result<Output, Fault> {
    let name = command.as_std().get_program().to_string_lossy().into_owned();
    let failed = |error| Fault::new(format!("cannot run {name}: {error}"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // A group of its own keeps Ctrl-C at the server's terminal from cutting a launch short.
    let mut child = command.process_group(0).kill_on_drop(true).spawn().map_err(failed)?;
    let (input, out, err) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let feed = async {
        if let Some(mut input) = input {
            // It need not read.
            let _ = input.write_all(stdin).await;
        }
    };
    let talk = async {
        tokio::join!(
            feed,
            keep_end(out, &mut stdout, MAX_REPLY_BYTES),
            keep_end(err, &mut stderr, STDERR_BYTES)
        )
    };
    let exit = async {
        let mut talk = std::pin::pin!(talk);
        tokio::select! {
            _ = &mut talk => child.wait().await,
            status = child.wait() => {
                let _ = timeout(DRAIN, talk).await;
                status
            }
        }
    };
    let late = |_| Fault::new(format!("{name} did not end within {} s", limit.as_secs()));
    let status = timeout(limit, exit).await.map_err(late)?.map_err(failed)?;
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
    Ok(Output { code: status.code(), stdout, stderr })
}

/// Keeps at least the last `limit` bytes, and not much more than twice that.
async fn keep_end(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>, limit: usize) {
    let Some(mut pipe) = pipe else { return };
    kept.reserve(8192);
    while pipe.read_buf(kept).await.is_ok_and(|read| read > 0) {
        if kept.len() > 2 * limit {
            kept.drain(..kept.len() - limit);
        }
    }
}

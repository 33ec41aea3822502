//! Running a program on the server's machine, such as `ssh` or an operator's script.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

use crate::environment::{Fault, MAX_REPLY_BYTES};

/// How long the pipes are read after the program has exited. What it has left running may keep
/// them open for good.
const DRAIN: Duration = Duration::from_millis(250);

/// The end of what a program printed.
pub(super) struct Output {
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
        Fault::new(format!("{what} {}. {}", self.ending(), self.stderr_tail()))
    }

    pub fn ending(&self) -> String {
        self.code.map_or("was killed".into(), |code| format!("exited with {code}"))
    }

    /// The end of its stderr, which is likeliest to name the cause.
    pub fn stderr_tail(&self) -> &str {
        tail(&self.stderr, 500)
    }
}

/// A command with the server's variables, except for Holdover's own.
pub(super) fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"HOLDOVER_") || name == "DATABASE_URL" {
            command.env_remove(name);
        }
    }
    command
}

/// After `limit` the program is killed with its process group. If this is dropped, only the program
/// is, since losing a run must not end a task that it has started.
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
    let talk = async { tokio::join!(feed, keep_end(out, &mut stdout), keep_end(err, &mut stderr)) };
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
    let Ok(status) = timeout(limit, exit).await else {
        // A script hangs in a child of its own, and each retry would leave one more behind.
        if let Some(leader) = child.id() {
            let _ = killpg(Pid::from_raw(leader.cast_signed()), Signal::SIGKILL);
        }
        return Err(Fault::new(format!("{name} did not end within {} s", limit.as_secs())));
    };
    let status = status.map_err(failed)?;
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
    Ok(Output { code: status.code(), stdout, stderr })
}

/// Keeps at least the last [`MAX_REPLY_BYTES`], and not much more than twice that. So a secret near
/// the end is whole, and can be recognised.
async fn keep_end(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else { return };
    kept.reserve(8192);
    while pipe.read_buf(kept).await.is_ok_and(|read| read > 0) {
        if kept.len() > 2 * MAX_REPLY_BYTES {
            kept.drain(..kept.len() - MAX_REPLY_BYTES);
        }
    }
}

/// At most the last `bytes` of a text.
pub(super) fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_script_that_hangs_is_ended_with_its_children() {
        let (file, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
        let mut limit = Duration::from_millis(50);
        // On a busy machine the script may not get that far at first.
        while file.metadata().unwrap().len() == 0 {
            let mut script = command("sh");
            let hang = r#"exec >>"$0"; flock --shared 1; sleep 200 & echo; wait"#;
            script.args(["-c", hang]).arg(&path);
            let fault = run(script, &[], limit).await.err().unwrap();
            assert!(fault.to_string().contains("did not end"), "{fault}");
            limit *= 2;
        }
        let unlocked = tokio::task::spawn_blocking(move || file.lock());
        timeout(Duration::from_secs(100), unlocked).await.expect("a child lives").unwrap().unwrap();
    }
}

//! Sending requests to a machine that has only a shell: `holdover` is copied there, and each
//! request goes to the stdin of a `holdover site`.
//!
//! A copy is named by its digest, and gets that name only once it is whole. So no file that a
//! Runner was started from is ever written to.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::remote::Transport;
use super::subprocess::Output;
use crate::environment::Fault;

/// The exit status with which [`ASK`] says that there is no copy yet.
const MISSING: i32 = 97;
// Each script is one line, which any login shell passes on. `$1` is a directory and `$2` a digest.
/// Runs the copy, and marks it as used.
const ASK: &str = r#"p="$1/holdover-$2"; [ -x "$p" ] || exit 97; touch -c "$p"; exec "$p" site"#;
/// Stores stdin as the copy, and removes those that have not been used for 30 days.
const COPY: &str = concat!(
    r#"set -e; mkdir -p "$1"; cd "$1"; part=$(mktemp part-XXXXXXXX); trap 'rm -f "$part"' EXIT; "#,
    r#"cat >"$part"; sum=$(sha256sum <"$part"); "#,
    r#"[ "${sum%% *}" = "$2" ] || { echo "the copy does not match its digest" >&2; exit 1; }; "#,
    r#"chmod 500 "$part"; [ -x "holdover-$2" ] || mv -f "$part" "holdover-$2"; "#,
    r#"find . -type f \( -name 'holdover-*' -o -name 'part-*' \) -mtime +30 -exec rm -f {} +"#,
);
const ASK_LIMIT: Duration = Duration::from_secs(60);
const COPY_LIMIT: Duration = Duration::from_secs(600);

/// What a command line reads on its stdin.
#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    /// It may hold secrets, so it must not touch a disk.
    Request(&'a str),
    Program(&'a [u8]),
}

#[async_trait]
pub(super) trait Shell: Send + Sync {
    /// Runs a command line on the machine.
    async fn run(&self, line: &str, stdin: Input<'_>, limit: Duration) -> Result<Output, Fault>;
}

/// The `holdover` to copy, on the server's disk.
pub(super) struct Program {
    /// `None` if Holdover is embedded, and the environment names no program.
    path: Option<PathBuf>,
    digest: Mutex<Option<String>>,
}

impl Program {
    pub fn new(path: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self { path, digest: Mutex::default() })
    }

    async fn digest(&self) -> Result<String, Fault> {
        let mut digest = self.digest.lock().await;
        match &*digest {
            Some(known) => Ok(known.clone()),
            None => Ok(digest.insert(self.read().await?.1).clone()),
        }
    }

    async fn read(&self) -> Result<(Vec<u8>, String), Fault> {
        let unset = "this server is not the `holdover` program, so the environment needs `program`";
        let path = self.path.clone().ok_or_else(|| Fault::new(unset))?;
        let read = move || {
            let bytes = std::fs::read(&path)
                .map_err(|error| Fault::new(format!("cannot read {}: {error}", path.display())))?;
            let digest = const_hex::encode(Sha256::digest(&bytes));
            Ok((bytes, digest))
        };
        tokio::task::spawn_blocking(read).await.map_err(Fault::new)?
    }
}

pub(super) struct ShellTransport<S> {
    shell: S,
    program: Arc<Program>,
    dir: PathBuf,
    /// Runs that start together wait for one copy.
    copying: Mutex<()>,
}

impl<S: Shell> ShellTransport<S> {
    pub fn new(shell: S, program: Arc<Program>, state_dir: &Path) -> Self {
        Self { shell, program, dir: state_dir.join("bin"), copying: Mutex::default() }
    }

    async fn script(
        &self,
        script: &str,
        digest: &str,
        stdin: Input<'_>,
        limit: Duration,
    ) -> Result<Output, Fault> {
        let words = ["sh", "-c", script, "holdover", &self.dir.to_string_lossy(), digest];
        self.shell.run(&shlex::try_join(words).map_err(Fault::new)?, stdin, limit).await
    }

    async fn ask(&self, request: &str) -> Result<Output, Fault> {
        self.script(ASK, &self.program.digest().await?, Input::Request(request), ASK_LIMIT).await
    }

    async fn copy_program(&self) -> Result<(), Fault> {
        // The file may have been replaced since it was last read.
        let (bytes, digest) = self.program.read().await?;
        self.script(COPY, &digest, Input::Program(&bytes), COPY_LIMIT)
            .await?
            .success("copying holdover")?;
        *self.program.digest.lock().await = Some(digest);
        Ok(())
    }
}

#[async_trait]
impl<S: Shell> Transport for ShellTransport<S> {
    async fn exchange(&self, request: &str) -> Result<Vec<u8>, Fault> {
        let mut output = self.ask(request).await?;
        if output.code == Some(MISSING) {
            match self.copying.try_lock() {
                Ok(_alone) => self.copy_program().await?,
                Err(_) => drop(self.copying.lock().await),
            }
            output = self.ask(request).await?;
        }
        if output.code == Some(MISSING) {
            return Err(Fault::new(format!("{} has no holdover that runs", self.dir.display())));
        }
        // A login script may print before it.
        let stdout = output.success("holdover site")?;
        Ok(stdout.lines().last().unwrap_or_default().into())
    }
}

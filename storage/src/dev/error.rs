//! Why the development Postgres did not start or stop.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Each message is complete, causes included.
#[derive(Debug, thiserror::Error)]
pub enum DevError {
    #[error("the development Postgres in {} is already running: stop it or use another directory", .0.display())]
    InUse(PathBuf),
    #[error("processes of an earlier Postgres still use {}: stop them and try again", .0.display())]
    Leftover(PathBuf),
    #[error("Postgres{} is not installed ({reason}). Install it with: {command}", .major.map(|major| format!(" {major}")).unwrap_or_default())]
    NotInstalled { major: Option<u32>, reason: String, command: String },
    #[error(
        "Postgres refuses to run as root, and there is no `postgres` or `nobody` user to run it as"
    )]
    NoAccount,
    #[error("{} is not a cluster that Holdover made: move it away or use another directory", .0.display())]
    Foreign(PathBuf),
    #[error("the Postgres setting {0:?} is not a valid name, or may not be changed")]
    Setting(String),
    #[error("found no free loopback port for Postgres")]
    NoPort,
    #[error("{program} failed:\n{output}")]
    Failed { program: &'static str, output: String },
    #[error("{program} was not ready within {limit:?}:\n{output}")]
    TimedOut { program: &'static str, limit: Duration, output: String },
    #[error("{}: {cause}", .path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("work on the development Postgres was interrupted: {0}")]
    Interrupted(tokio::task::JoinError),
}

impl DevError {
    pub(super) fn io(path: &Path) -> impl Fn(io::Error) -> DevError {
        move |cause| DevError::Io { path: path.to_owned(), cause }
    }
}

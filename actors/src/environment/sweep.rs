//! Removing the directory of a session that cannot be continued.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use super::launch::Marker;
use super::{Host, Place};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Swept {
    Absent,
    Removed,
    Left,
}

/// This blocks. It follows no symbolic link, and no workspace lies in a session's directory.
pub(crate) fn sweep_session(host: &Host, session_dir: PathBuf, dry_run: bool) -> Swept {
    if session_dir.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Swept::Absent;
    }
    let last = Place { host: host.clone(), session_dir, run_number: i32::MAX, launch: u32::MAX };
    let lives = |place: &Place| {
        matches!(Marker::read(place), Ok(Some(Marker::Started { scope, process }))
            if scope == host.scope && !process.has_exited())
    };
    if last.earlier().iter().any(lives) {
        return Swept::Left;
    } else if dry_run {
        return Swept::Removed;
    }
    match fs::remove_dir_all(&last.session_dir) {
        Ok(()) => Swept::Removed,
        Err(error) if error.kind() == ErrorKind::NotFound => Swept::Absent,
        Err(error) => {
            let dir = last.session_dir.display();
            tracing::warn!(%dir, %error, "a session's directory is left");
            Swept::Left
        }
    }
}

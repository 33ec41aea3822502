//! A launch's marker and log, and what they prove of its Runner. All of this blocks.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};

use crate::environment::{Host, Place, Process};

/// Says what became of a launch. It is a symlink's target, which appears whole or not at all. It
/// outlives the Runner, so that a request which comes late starts nothing.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Marker {
    Started {
        scope: String,
        process: Process,
    },
    /// The launch was called off before it began.
    Void,
}

/// What can be proved of a launch from this host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    /// It has not begun, but still could.
    Unmarked,
    /// It began on this host, as this process.
    Here(Process),
    /// It runs in another container or on another machine, which has this disk too.
    Elsewhere,
    /// It never began, or it ran elsewhere and has ended.
    Over,
}

impl Marker {
    pub fn read(place: &Place) -> io::Result<Option<Self>> {
        match fs::read_link(place.marker()) {
            Ok(text) => Ok(Some(serde_json::from_str(&text.to_string_lossy())?)),
            Err(error) if is_missing(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// False if there already is one.
    pub fn create(&self, place: &Place) -> io::Result<bool> {
        create_dir(&place.session_dir, 0o700)?;
        match std::os::unix::fs::symlink(serde_json::to_string(self)?, place.marker()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|()| true),
        }
    }
}

impl Evidence {
    pub fn of(place: &Place, host: &Host, known: Option<Process>) -> io::Result<Self> {
        if let Some(process) = known {
            return Ok(Self::Here(process));
        }
        Ok(match Marker::read(place)? {
            None => Self::Unmarked,
            Some(Marker::Void) => Self::Over,
            Some(Marker::Started { scope, process }) if scope == host.scope => Self::Here(process),
            // Its pid means nothing here, but the kernel frees its lock only when it ends.
            Some(Marker::Started { .. }) => match read_log(place)?.try_lock() {
                Ok(()) => Self::Over,
                Err(TryLockError::WouldBlock) => Self::Elsewhere,
                Err(TryLockError::Error(error)) => return Err(error),
            },
        })
    }

    pub fn may_live(self) -> bool {
        match self {
            Self::Here(process) => !process.has_exited(),
            Self::Elsewhere => true,
            Self::Unmarked | Self::Over => false,
        }
    }
}

/// Opens the file for a Runner's stderr. Whoever has it open holds the lock that
/// [`Evidence::of`] tries.
pub(super) fn open_log(place: &Place) -> io::Result<File> {
    let log =
        OpenOptions::new().create(true).append(true).read(true).mode(0o600).open(place.log())?;
    log.lock_shared()?;
    Ok(log)
}

/// An agent could put a link or a pipe in the log's place, and the log's end goes into run errors.
pub(super) fn read_log(place: &Place) -> io::Result<File> {
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
    OpenOptions::new().read(true).custom_flags(flags.bits()).open(place.log())
}

/// `None` if there is no log.
pub(super) fn log_tail(place: &Place, bytes: usize) -> io::Result<Option<String>> {
    let mut file = match read_log(place) {
        Err(error) if is_missing(&error) => return Ok(None),
        opened => opened?,
    };
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes as u64)))?;
    let mut tail = Vec::new();
    file.take(bytes as u64).read_to_end(&mut tail)?;
    Ok(Some(String::from_utf8_lossy(&tail).into_owned()))
}

pub(super) fn create_dir(dir: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(dir).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot create {}: {error}", dir.display()))
    })
}

pub(super) fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

//! What can go wrong with a statement, a stored record, or the opening of a database.

use tokio_postgres::error::SqlState;

use crate::connect::{ConnectError, UrlError, describe};

/// Why a statement gave no answer.
#[derive(Debug, Clone, thiserror::Error)]
pub enum StorageError {
    /// Worth trying again. A write may or may not have been committed.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// A unique key was taken, and nothing was written.
    #[error("another request wrote the same row first")]
    Conflict,
    /// Postgres refused the statement, and would again.
    #[error("the database refused a statement: {0}")]
    Rejected(String),
    #[error(transparent)]
    Record(#[from] RecordError),
}

impl StorageError {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }

    pub fn timed_out() -> Self {
        Self::Unavailable("no answer in time".into())
    }
}

impl From<tokio_postgres::Error> for StorageError {
    fn from(error: tokio_postgres::Error) -> Self {
        let transient = match error.code() {
            Some(&SqlState::UNIQUE_VIOLATION) => return Self::Conflict,
            // A lock wait that timed out, and a primary that has become a standby.
            Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::READ_ONLY_SQL_TRANSACTION) => true,
            // Connection, rollback, resources, shutdown or cancel, and I/O.
            Some(state) => {
                ["08", "40", "53", "57", "58"].iter().any(|class| state.code().starts_with(class))
            }
            None => {
                let cause = std::error::Error::source(&error);
                error.is_closed() || cause.is_some_and(|cause| cause.is::<std::io::Error>())
            }
        };
        (if transient { Self::Unavailable } else { Self::Rejected })(describe(&error))
    }
}

impl From<ConnectError> for StorageError {
    fn from(error: ConnectError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// Why a stored record cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the stored {0} is corrupt")]
    Corrupt(String),
    #[error("the stored {0} is missing")]
    Missing(String),
    #[error("the stored {0} was sealed for another run or part")]
    Misplaced(String),
    #[error("the stored {0} is in a format that this release cannot read")]
    Unsupported(String),
    #[error("this server lacks key {0}, which wraps sessions' keys")]
    KeyUnavailable(String),
}

/// Why a server must not start on this database.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Url(#[from] UrlError),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("a schema's name has 1 to 63 lowercase letters, digits or _")]
    SchemaName,
    #[error(
        "HOLDOVER_KEY is not the key of this database, which needs key {needed} (given: {given}). \
         Nothing was changed"
    )]
    WrongKey { needed: String, given: String },
    #[error(
        "the database has schema version {version}, which needs Holdover {release} or later; \
         this is {}",
        crate::RELEASE
    )]
    SchemaTooNew { version: i32, release: String },
}

impl From<tokio_postgres::Error> for OpenError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self::Storage(error.into())
    }
}

impl OpenError {
    /// Whether the same settings could work a moment later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Connect(error) => !error.is_permanent(),
            Self::Storage(error) => error.is_transient(),
            _ => false,
        }
    }
}

//! What can go wrong, in words that never include the password.

use std::error::Error as _;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::error::SqlState;

// tokio-postgres keeps an error's kind private; its text is the only way to tell these apart.
const TLS_FAILED: &str = "error performing TLS handshake";
const AUTHENTICATION_FAILED: &str = "authentication error";
const PASSWORD_MISSING: &str = "invalid configuration";

/// Values are never quoted: in a malformed URL, any of them may be a piece of the password.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UrlError {
    #[error("the database URL must start with postgres:// or postgresql://")]
    Scheme,
    #[error("the database URL is malformed: {0}")]
    Malformed(&'static str),
    #[error("the database URL has an unsupported parameter {0:?}")]
    Unsupported(String),
    #[error("`{key}` in the database URL must be {expected}")]
    Invalid { key: &'static str, expected: &'static str },
}

/// Each message is complete, causes included.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot look up the database host {host}: {cause}")]
    Lookup { host: String, cause: io::Error },
    #[error("Postgres at {server} did not answer within {limit:?}")]
    TimedOut { server: String, limit: Duration },
    #[error("cannot connect to Postgres at {server}: {}", describe(.cause))]
    Login { server: String, cause: tokio_postgres::Error },
    #[error("cannot use {} as `{key}`: {reason}", .path.display())]
    TlsFile { key: &'static str, path: PathBuf, reason: String },
    #[error("this system has no root certificates: name a file with `sslrootcert`")]
    NoSystemRoots,
    #[error("cannot set up TLS: {0}")]
    Tls(rustls::Error),
    #[error("{}", join(.0))]
    Several(Vec<ConnectError>),
    #[error("cannot check for a connection pooler: {}", describe(.0))]
    Probe(tokio_postgres::Error),
    #[error("Postgres did not finish the check for a connection pooler within {0:?}")]
    ProbeTimedOut(Duration),
    #[error(
        "the database URL leads to a pooler in transaction mode, where session locks and LISTEN \
         do not work. Use a direct or session-mode URL: on Neon, the host without \"-pooler\"; on \
         Supabase, the direct connection or the session pooler (port 5432, not 6543); with \
         PgBouncer, pool_mode = session"
    )]
    TransactionPooler,
}

impl ConnectError {
    /// Whether trying again is pointless until someone changes the URL or the server.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Lookup { .. } | Self::TimedOut { .. } => false,
            Self::Probe(_) | Self::ProbeTimedOut(_) => false,
            Self::TlsFile { .. } | Self::NoSystemRoots | Self::Tls(_) => true,
            Self::TransactionPooler => true,
            Self::Login { cause, .. } => is_refusal(cause),
            Self::Several(errors) => errors.iter().all(Self::is_permanent),
        }
    }

    pub(super) fn all_of(mut errors: Vec<ConnectError>) -> ConnectError {
        errors.dedup_by_key(|error| error.to_string());
        if errors.len() == 1 { errors.remove(0) } else { Self::Several(errors) }
    }
}

fn join(errors: &[ConnectError]) -> String {
    errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; then ")
}

/// An error with its causes and SQLSTATE, but not the server's DETAIL, which can quote row data.
pub fn describe(error: &tokio_postgres::Error) -> String {
    if let Some(db) = error.as_db_error() {
        return format!("{} (SQLSTATE {})", db.message(), db.code().code());
    }
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"))
}

fn is_refusal(error: &tokio_postgres::Error) -> bool {
    if let Some(code) = error.code() {
        return matches!(
            *code,
            SqlState::INVALID_AUTHORIZATION_SPECIFICATION
                | SqlState::INVALID_PASSWORD
                | SqlState::INVALID_CATALOG_NAME
                | SqlState::INSUFFICIENT_PRIVILEGE
                // A bad setting in `options`.
                | SqlState::UNDEFINED_OBJECT
                | SqlState::INVALID_PARAMETER_VALUE
                | SqlState::SYNTAX_ERROR
        );
    }
    match error.source().and_then(|cause| cause.downcast_ref::<io::Error>()) {
        // A socket that breaks during the handshake is an outage, not a refusal.
        Some(io) => matches!(
            io.get_ref().and_then(|inner| inner.downcast_ref()),
            Some(
                rustls::Error::InvalidCertificate(_)
                    | rustls::Error::AlertReceived(_)
                    | rustls::Error::PeerIncompatible(_)
            )
        ),
        None => {
            [TLS_FAILED, AUTHENTICATION_FAILED, PASSWORD_MISSING].contains(&&*error.to_string())
        }
    }
}

/// Whether libpq would try again with TLS if this attempt had none, or without if it had.
pub(super) fn may_depend_on_transport(error: &tokio_postgres::Error) -> bool {
    match error.code() {
        Some(code) => *code != SqlState::CANNOT_CONNECT_NOW,
        None => error.to_string() == TLS_FAILED,
    }
}

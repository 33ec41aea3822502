//! Errors as RFC 9457 problems.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use holdover_actors::RequestError;
use holdover_storage::{RecordError, StorageError};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

/// These names are stable: programs act on them.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(rename = "ProblemCode")]
#[non_exhaustive]
pub enum Code {
    InvalidRequest,
    InvalidCursor,
    Unauthorized,
    TokenExpired,
    BudgetSpent,
    Forbidden,
    Denied,
    NotFound,
    MethodNotAllowed,
    IdempotencyConflict,
    AlreadyAnswered,
    DecisionWithdrawn,
    NotRunning,
    NotHeld,
    KeyLacking,
    Gone,
    TooLarge,
    UnknownAgent,
    SecretMissing,
    InvalidAnswer,
    InvalidAction,
    NotImportable,
    QueueFull,
    TooManyControls,
    Unreadable,
    Internal,
    Draining,
    AtCapacity,
    DatabaseUnavailable,
    AuthorizationUnavailable,
    EnvironmentUnreachable,
    PeerUnreachable,
}

/// An error, as RFC 9457 describes them.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub(super) struct ProblemDocument<'a> {
    status: u16,
    title: &'a str,
    detail: &'a str,
    code: Code,
}

/// Why a request failed. Returned from a handler, it is the reply that the HTTP API would give.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    code: Code,
    detail: String,
}

impl Problem {
    /// What a program can act on.
    pub fn code(&self) -> Code {
        self.code
    }

    pub(crate) fn new(code: Code, detail: impl ToString) -> Self {
        Self { code, detail: detail.to_string() }
    }

    pub(crate) fn invalid(detail: impl ToString) -> Self {
        Self::new(Code::InvalidRequest, detail)
    }

    pub(crate) fn document(&self) -> serde_json::Value {
        let status = self.status_code();
        json!(ProblemDocument {
            status: status.as_u16(),
            title: status.canonical_reason().unwrap_or_default(),
            detail: &self.detail,
            code: self.code,
        })
    }

    pub(crate) fn bad_token() -> Self {
        Self::new(Code::Unauthorized, "The token is unknown or was revoked.")
    }

    pub(crate) fn exiting() -> Self {
        Self::new(Code::Draining, "This server is exiting. Reconnect.")
    }

    pub(crate) fn not_found(what: &str) -> Self {
        Self::new(Code::NotFound, format!("There is no such {what}."))
    }
}

impl Code {
    pub(super) fn status(self) -> StatusCode {
        use Code::*;
        match self {
            InvalidRequest | InvalidCursor => StatusCode::BAD_REQUEST,
            Unauthorized | TokenExpired => StatusCode::UNAUTHORIZED,
            BudgetSpent => StatusCode::PAYMENT_REQUIRED,
            Forbidden | Denied => StatusCode::FORBIDDEN,
            NotFound => StatusCode::NOT_FOUND,
            MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            IdempotencyConflict | AlreadyAnswered | DecisionWithdrawn | NotRunning | NotHeld
            | KeyLacking => StatusCode::CONFLICT,
            Gone => StatusCode::GONE,
            PeerUnreachable => StatusCode::BAD_GATEWAY,
            TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            UnknownAgent | SecretMissing | InvalidAnswer | InvalidAction | NotImportable => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            QueueFull | TooManyControls => StatusCode::TOO_MANY_REQUESTS,
            Unreadable | Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Draining
            | AtCapacity
            | DatabaseUnavailable
            | AuthorizationUnavailable
            | EnvironmentUnreachable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        self.code.status()
    }

    fn error_response(&self) -> HttpResponse {
        let status = self.status_code();
        let mut response = HttpResponse::build(status);
        match status {
            StatusCode::UNAUTHORIZED => {
                response.insert_header((header::WWW_AUTHENTICATE, "Bearer"))
            }
            StatusCode::SERVICE_UNAVAILABLE => response.insert_header((header::RETRY_AFTER, "1")),
            _ => &mut response,
        };
        response.content_type("application/problem+json").json(self.document())
    }
}

/// The cause goes to the log, since it can name hosts and tables.
impl From<StorageError> for Problem {
    fn from(error: StorageError) -> Self {
        match error {
            StorageError::Record(error) => error.into(),
            StorageError::Unavailable(cause) => {
                tracing::debug!(cause, "the database is unavailable to a request");
                Self::new(Code::DatabaseUnavailable, "The database is unavailable. Try again.")
            }
            error => {
                tracing::error!(%error, "a request failed");
                Self::new(Code::Internal, "The request failed. The server's log says why.")
            }
        }
    }
}

impl From<RecordError> for Problem {
    fn from(error: RecordError) -> Self {
        Self::new(Code::Unreadable, format!("This cannot be read because {error}."))
    }
}

impl From<RequestError> for Problem {
    fn from(error: RequestError) -> Self {
        let code = match error {
            RequestError::Storage(error) => return error.into(),
            RequestError::Invalid(_) => Code::InvalidRequest,
            RequestError::TooLarge { .. } => Code::TooLarge,
            RequestError::UnknownAgent { .. } => Code::UnknownAgent,
            RequestError::SecretMissing(_) => Code::SecretMissing,
            RequestError::IdempotencyConflict(_) | RequestError::ControlKeyReused => {
                Code::IdempotencyConflict
            }
            RequestError::Denied(_) => Code::Denied,
            RequestError::AuthorizationUnavailable => Code::AuthorizationUnavailable,
            RequestError::BudgetSpent => Code::BudgetSpent,
            RequestError::QueueFull => Code::QueueFull,
            RequestError::TooManyControls => Code::TooManyControls,
            RequestError::Draining => Code::Draining,
            RequestError::AtCapacity => Code::AtCapacity,
            RequestError::NotRunning => Code::NotRunning,
            RequestError::NotHeld => Code::NotHeld,
            RequestError::InvalidAction(_) => Code::InvalidAction,
            RequestError::InvalidAnswer(_) => Code::InvalidAnswer,
            RequestError::NotImportable(_) => Code::NotImportable,
            RequestError::AlreadyAnswered => Code::AlreadyAnswered,
            RequestError::DecisionWithdrawn => Code::DecisionWithdrawn,
        };
        Self::new(code, error)
    }
}

//! Errors as RFC 9457 problems.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use holdover_actors::RequestError;
use holdover_storage::{RecordError, StorageError};
use serde::Serialize;
use serde_json::json;

/// These names are stable: programs act on them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Code {
    InvalidRequest,
    InvalidCursor,
    Unauthorized,
    BudgetSpent,
    Forbidden,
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
}

#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub(super) struct Problem {
    code: Code,
    detail: String,
}

impl Problem {
    pub fn new(code: Code, detail: impl ToString) -> Self {
        Self { code, detail: detail.to_string() }
    }

    pub fn invalid(detail: impl ToString) -> Self {
        Self::new(Code::InvalidRequest, detail)
    }

    pub fn document(&self) -> serde_json::Value {
        let status = self.status_code();
        json!({
            "status": status.as_u16(),
            "title": status.canonical_reason(),
            "detail": self.detail,
            "code": self.code,
        })
    }

    pub fn not_found(what: &str) -> Self {
        Self::new(Code::NotFound, format!("There is no such {what}."))
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        use Code::*;
        match self.code {
            InvalidRequest | InvalidCursor => StatusCode::BAD_REQUEST,
            Unauthorized => StatusCode::UNAUTHORIZED,
            BudgetSpent => StatusCode::PAYMENT_REQUIRED,
            Forbidden => StatusCode::FORBIDDEN,
            NotFound => StatusCode::NOT_FOUND,
            MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            IdempotencyConflict | AlreadyAnswered | DecisionWithdrawn | NotRunning | NotHeld
            | KeyLacking => StatusCode::CONFLICT,
            Gone => StatusCode::GONE,
            TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            UnknownAgent | SecretMissing | InvalidAnswer | InvalidAction | NotImportable => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            QueueFull | TooManyControls => StatusCode::TOO_MANY_REQUESTS,
            Unreadable | Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Draining | AtCapacity | DatabaseUnavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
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
            RequestError::IdempotencyConflict(_) => Code::IdempotencyConflict,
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

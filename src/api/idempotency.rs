//! The `Idempotency-Key`, with which a request that got no reply can safely be sent again.

use actix_web::HttpRequest;
use holdover_config::inline_schema;

use super::problem::Problem;

const MAX_KEY_BYTES: usize = 255;

pub(super) struct Headers;
inline_schema!(Headers, { "properties": { "Idempotency-Key": {
    "description": "A repeat with the same key and body has no further effect.",
    "type": "string", "minLength": 1, "maxLength": MAX_KEY_BYTES,
    "pattern": r"^[\t -~]+$",
}}});

pub(super) fn key(request: &HttpRequest) -> Result<Option<&str>, Problem> {
    let key = request.headers().get("idempotency-key");
    checked(key.map(|key| key.to_str().map_err(|_| invalid())).transpose()?)
}

pub(crate) fn checked(key: Option<&str>) -> Result<Option<&str>, Problem> {
    let is_valid = |key: &str| {
        (1..=MAX_KEY_BYTES).contains(&key.len())
            && key.chars().all(|c| matches!(c, '\t' | ' '..='~'))
    };
    if key.is_none_or(is_valid) { Ok(key) } else { Err(invalid()) }
}

fn invalid() -> Problem {
    Problem::invalid(format!("Idempotency-Key: give 1 to {MAX_KEY_BYTES} ASCII characters."))
}

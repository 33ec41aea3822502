//! Reading bodies, queries and paths, with errors that name the field.

use std::str::FromStr;

use actix_web::web::{self, ServiceConfig};
use serde::de::DeserializeOwned;

use super::problem::{Code, Problem};

/// Room for the largest prompt even if every character of it is escaped.
const MAX_BODY_BYTES: usize = 3 * 1024 * 1024;
const MAX_REASON_CHARACTERS: usize = 500;
const DEFAULT_PAGE: i64 = 50;
const MAX_PAGE: i64 = 500;

pub(super) fn configure(app: &mut ServiceConfig) {
    let unknown = |_, _: &_| Problem::not_found("id").into();
    let invalid = |error, _: &_| Problem::invalid(error).into();
    app.app_data(web::PathConfig::default().error_handler(unknown));
    app.app_data(web::QueryConfig::default().error_handler(invalid));
}

/// Read in the handler, and so only once the caller is known. No body is an empty object.
pub(super) async fn body<T: DeserializeOwned>(payload: web::Payload) -> Result<T, Problem> {
    let too_large = |_| Problem::new(Code::TooLarge, "The body is over the limit of 3 MiB.");
    let bytes = payload.to_bytes_limited(MAX_BODY_BYTES).await.map_err(too_large)?;
    let bytes = bytes.map_err(Problem::invalid)?;
    let text = str::from_utf8(&bytes).map_err(|_| Problem::invalid("The body is not UTF-8."))?;
    let text = Some(text.trim_start_matches('\u{feff}')).filter(|text| !text.trim().is_empty());

    let mut json = serde_json::Deserializer::from_str(text.unwrap_or("{}"));
    let value = serde_path_to_error::deserialize(&mut json).map_err(Problem::invalid)?;
    json.end().map_err(Problem::invalid)?;
    Ok(value)
}

/// A reason is stored in the clear and shown in terminals.
pub(super) fn reason(text: Option<String>) -> Result<Option<String>, Problem> {
    let tidy = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let reason = text.map(tidy).filter(|text| !text.is_empty());
    match &reason {
        Some(text)
            if text.chars().count() > MAX_REASON_CHARACTERS || text.contains(char::is_control) =>
        {
            Err(Problem::invalid("reason: give at most 500 characters, and no control character."))
        }
        _ => Ok(reason),
    }
}

pub(super) fn cursor<T: FromStr>(text: Option<&str>) -> Result<Option<T>, Problem> {
    let invalid =
        |_| Problem::new(Code::InvalidCursor, "That is not a cursor which a server gave out.");
    text.filter(|text| !text.is_empty()).map(|text| text.parse().map_err(invalid)).transpose()
}

/// One page of a list.
pub(super) struct Page(i64);

impl Page {
    pub fn new(limit: Option<i64>) -> Result<Self, Problem> {
        match limit.unwrap_or(DEFAULT_PAGE) {
            limit @ 1..=MAX_PAGE => Ok(Self(limit)),
            _ => Err(Problem::invalid(format!("limit: give 1 to {MAX_PAGE}."))),
        }
    }

    /// One more than the page holds, which shows whether there is another.
    pub fn rows(&self) -> i64 {
        self.0 + 1
    }

    /// Cuts `rows` to the page, and gives the cursor of the next one.
    pub fn cut<T, Id>(&self, rows: &mut Vec<T>, id: impl Fn(&T) -> Id) -> Option<Id> {
        let more = rows.len() > self.0 as usize;
        rows.truncate(self.0 as usize);
        rows.last().filter(|_| more).map(id)
    }
}

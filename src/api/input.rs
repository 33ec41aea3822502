//! Reading bodies, queries and paths, with errors that name the field.

use std::str::FromStr;

use actix_web::web::{self, ServiceConfig};
use holdover_actors::tools::MAX_CONTENT_BYTES;
use holdover_config::{Name, inline_schema};
use holdover_protocol::json::least_bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::problem::{Code, Problem};

/// Room for the largest prompt even if every character of it is escaped.
const MAX_BODY_BYTES: usize = 3 * 1024 * 1024;
/// Parsed JSON takes many times the room of its text. So a body is refused unparsed if, even with
/// its strings empty, it is longer than any field may be.
const MAX_PUNCTUATION: usize = MAX_CONTENT_BYTES + 1024;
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
    if least_bytes(&bytes) > MAX_PUNCTUATION {
        return Err(Problem::new(Code::TooLarge, "The body has more values than any field takes."));
    }
    let text = str::from_utf8(&bytes).map_err(|_| Problem::invalid("The body is not UTF-8."))?;
    let text = match text.trim_start_matches('\u{feff}') {
        text if text.trim().is_empty() => "{}",
        // Serde would read an array as a struct's fields in order.
        text if text.trim_start().starts_with('{') => text,
        _ => return Err(Problem::invalid("The body is not a JSON object.")),
    };
    let mut json = serde_json::Deserializer::from_str(text);
    let value = parse(&mut json)?;
    json.end().map_err(Problem::invalid)?;
    Ok(value)
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(json: impl Deserializer<'a>) -> Result<T, Problem> {
    serde_path_to_error::deserialize(json).map_err(Problem::invalid)
}

pub(super) fn as_str(name: &Option<Name>) -> Option<&str> {
    name.as_ref().map(Name::as_str)
}

/// The schema of an object that has this field, and not as null.
pub(super) fn given(field: &str) -> Value {
    json!({ "required": [field], "properties": { field: { "type": "string" } } })
}

/// It is stored in the clear and shown in terminals.
#[derive(Deserialize)]
pub(super) struct Reason(String);
inline_schema!(Reason, {
    "type": "string", "maxLength": MAX_REASON_CHARACTERS,
    "pattern": r"^[^\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f]*$",
});

pub(super) fn reason(given: Option<Reason>) -> Result<Option<String>, Problem> {
    let Some(Reason(text)) = given else { return Ok(None) };
    let tidy = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if text.chars().count() > MAX_REASON_CHARACTERS || tidy.contains(char::is_control) {
        return Err(Problem::invalid(
            "reason: give at most 500 characters, and no control character.",
        ));
    }
    Ok(Some(tidy).filter(|text| !text.is_empty()))
}

pub(super) fn cursor<T: FromStr>(text: Option<&str>) -> Result<Option<T>, Problem> {
    let invalid =
        |_| Problem::new(Code::InvalidCursor, "That is not a cursor which a server gave out.");
    text.filter(|text| !text.is_empty()).map(|text| text.parse().map_err(invalid)).transpose()
}

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Limit(i64);
inline_schema!(Limit, { "type": "integer", "minimum": 1, "maximum": MAX_PAGE, "default": DEFAULT_PAGE });

/// The `limit` that a request gives, or else `most`.
pub(super) fn limit_within(given: Option<impl TryInto<i64>>, most: i64) -> Result<i64, Problem> {
    let limit = given.map_or(Some(most), |given| given.try_into().ok());
    let limit = limit.filter(|limit| (1..=most).contains(limit));
    limit.ok_or_else(|| Problem::invalid(format!("limit: give 1 to {most}.")))
}

/// One page of a list.
pub(super) struct Page(i64);

impl Page {
    pub fn new(limit: Option<Limit>) -> Result<Self, Problem> {
        limit_within(Some(limit.map_or(DEFAULT_PAGE, |limit| limit.0)), MAX_PAGE).map(Self)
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

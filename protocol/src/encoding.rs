//! How values are read from the wire and written for it.

use jiff::Timestamp;

use crate::ProtocolError;

/// Parses JSON, and names only the kind of document on failure: serde's own message can quote it.
pub(crate) fn parse<'a, T: serde::Deserialize<'a>>(
    what: &'static str,
    json: &'a str,
) -> Result<T, ProtocolError> {
    serde_json::from_str(json).map_err(|_| ProtocolError::Malformed(what))
}

pub(crate) fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("wire types have string keys")
}

pub(crate) fn to_value(value: &impl serde::Serialize) -> serde_json::Value {
    serde_json::to_value(value).expect("wire types have string keys")
}

/// A time as JavaScript's `toISOString` prints it.
pub(crate) fn iso_time(time: Timestamp) -> String {
    format!("{time:.3}")
}

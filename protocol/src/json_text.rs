//! JSON that is passed on without being looked into.

use std::fmt;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::json;

/// Records and frames add a few levels of their own, and no reader goes deeper than 128.
const MAX_DEPTH: usize = 100;

/// serde_json gives this key a meaning when it comes first, which sorting can bring about.
const RESERVED_KEY: &str = r#""$serde_json::private::RawValue":"#;
/// How serde_json hands a number over if an application has turned on `arbitrary_precision`.
const NUMBER_KEY: &str = r#"{"$serde_json::private::Number":"#;

/// A JSON value as compact text, which its clones share. A [`Value`] can take a hundred times the
/// room of its text, and as much again for each clone.
///
/// Whatever deserializes as one would also parse as a [`Value`]. Two are equal if their texts are.
#[derive(Clone)]
pub struct JsonText(Arc<RawValue>);

impl JsonText {
    pub fn of(value: &impl Serialize) -> Self {
        Self(serde_json::value::to_raw_value(value).expect("wire types have string keys").into())
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// `None` if it is not a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.text()).ok()
    }

    pub fn to_value(&self) -> Value {
        self.parse().unwrap_or_default()
    }

    /// Whether it will read back from a record or a frame. One that does not would spoil the whole
    /// of it, so everything that users, agents and tools send is checked on its way in.
    pub fn is_storable(&self) -> bool {
        self.depth() <= MAX_DEPTH && !self.has_reserved_key()
    }

    fn depth(&self) -> usize {
        json::depth(self.text().as_bytes())
    }

    fn has_reserved_key(&self) -> bool {
        self.text().contains(RESERVED_KEY)
    }
}

impl From<Value> for JsonText {
    fn from(value: Value) -> Self {
        Self::of(&value)
    }
}

impl PartialEq for JsonText {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl fmt::Display for JsonText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl fmt::Debug for JsonText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl Serialize for JsonText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JsonText {
    /// Writes the value out again as it is read, which compacts it and checks its numbers and
    /// depth.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = serde_json::value::to_raw_value(&serde_transcode::Transcoder::new(deserializer));
        let json = Self(raw.map_err(D::Error::custom)?.into());
        if json.has_reserved_key() {
            Err(D::Error::custom("a key is reserved"))
        } else if json.text().contains(NUMBER_KEY) {
            Ok(json.to_value().into())
        } else {
            Ok(json)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Option<JsonText> {
        serde_json::from_str(json).ok()
    }

    #[test]
    fn it_is_compact_and_keeps_the_order_of_keys() {
        let json = read(" {\"b\" : [ 1.50, [null] ],\n\"a\": \"[[ \\u00e9\"} ").unwrap();
        assert_eq!((json.text(), json.depth()), (r#"{"b":[1.5,[null]],"a":"[[ é"}"#, 3));
    }

    #[test]
    fn what_a_value_could_not_read_back_is_refused() {
        let too_deep = format!("{}{}", "[".repeat(128), "]".repeat(128));
        let reserved = r#"{"a":1,"\u0024serde_json::private::RawValue":1}"#;
        for json in ["1e999", r#""\ud800""#, "[1] 2", reserved, &too_deep] {
            assert_eq!(read(json), None, "{json}");
        }
    }
}

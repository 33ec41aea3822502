//! What keeps a request's type and its JSON Schema in step.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Reads a count, for `#[serde(deserialize_with)]`. It takes whatever JSON Schema calls an integer:
/// also `900.0`, and one past `u64::MAX`, which becomes that.
pub fn count<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    let read = |number: serde_json::Number| {
        let whole = number.as_f64().filter(|it| *it >= 0.0 && it.fract() == 0.0);
        let count = number.as_u64().or(whole.map(|it| it as u64));
        count.ok_or_else(|| D::Error::custom("expected a whole number, zero or more"))
    };
    Option::deserialize(from)?.map(read).transpose()
}

/// Gives a type an inline schema.
#[macro_export]
macro_rules! inline_schema {
    ($name:ident, $schema:tt) => {
        impl schemars::JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}

/// Stands for a `jiff::Timestamp`.
pub struct Time;
inline_schema!(Time, { "type": "string", "format": "date-time" });

/// Stands for a [duration](crate::duration).
pub struct Span;
inline_schema!(Span, { "type": "string", "maxLength": 80, "examples": ["90s", "1h 30m"] });

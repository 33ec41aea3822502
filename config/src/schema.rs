//! JSON Schemas for types of other crates, for `#[schemars(with)]`.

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

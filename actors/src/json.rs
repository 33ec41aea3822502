//! Which outside JSON can be kept.

use serde_json::Value;

/// Records and frames add a few levels of their own, and no reader goes deeper than 128.
const MAX_DEPTH: usize = 100;

/// serde_json gives this key a meaning when it comes first, which sorting can bring about.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// Why [`is_storable`] says no.
pub(crate) const UNSTORABLE: &str = "is nested over 100 levels deep, or has a reserved key";

/// Whether `value` will read back from a record or a frame. One that does not would spoil the
/// whole record, so everything that users, agents and tools send is checked on its way in.
pub(crate) fn is_storable(value: &Value) -> bool {
    fits(value, MAX_DEPTH)
}

/// `value`, or its JSON text if it could not be read back.
pub(crate) fn storable(value: Value) -> Value {
    if is_storable(&value) { value } else { value.to_string().into() }
}

fn fits(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
        Value::Object(members) => {
            levels > 0 && members.iter().all(|(key, v)| key != RESERVED_KEY && fits(v, levels - 1))
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_let_in_reads_back_from_inside_a_record() {
        let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
        assert!(is_storable(&nested(100)));
        for value in [nested(100), nested(127), json!({ "a": 1, RESERVED_KEY: 1 })] {
            let record = json!([{ "body": { "mark": { "mark": { "result": storable(value) } } } }]);
            assert_eq!(serde_json::from_str::<Value>(&record.to_string()).unwrap(), record);
        }
    }
}

//! Which outside JSON can be kept.

use holdover_protocol::JsonText;
use serde_json::Value;

/// Why JSON cannot be kept, as the end of a sentence about it.
pub(crate) const UNSTORABLE: &str = "is nested over 100 levels deep, or has a reserved key";

pub(crate) fn is_storable(value: &Value) -> bool {
    JsonText::of(value).is_storable()
}

/// `value`, or its JSON text as a string if it would not read back.
pub(crate) fn storable(value: Value) -> Value {
    if is_storable(&value) { value } else { value.to_string().into() }
}

/// [`storable`], for JSON that is not parsed.
pub(crate) fn storable_text(json: JsonText) -> JsonText {
    if json.is_storable() { json } else { JsonText::of(&json.text()) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_let_in_reads_back_from_inside_a_record() {
        let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
        let reserved = json!({ "a": 1, "$serde_json::private::RawValue": 1 });
        assert!(is_storable(&nested(100)) && !is_storable(&nested(101)));
        for value in [nested(100), nested(127), reserved] {
            let value = storable(value);
            let record = json!([{ "body": { "mark": { "mark": { "result": value } } } }]);
            assert_eq!(serde_json::from_str::<Value>(&record.to_string()).unwrap(), record);
        }
    }
}

//! What holds of any JSON: in its canonical forms, and on its way in.

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::canonical::Form;
use crate::json::{empty_below, least_bytes, well_formed};

fn text() -> impl Strategy<Value = String> {
    // These sort one way as UTF-8 and the other as UTF-16, or mean something to JSON.
    let telling =
        proptest::sample::select(&['\u{ffff}', '\u{10000}', '"', '\\', '[', '}', ','][..]);
    vec(prop_oneof![any::<char>(), telling], 0..4).prop_map(String::from_iter)
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 48, 5, |inner| {
        let members = vec((text(), inner.clone()), 0..5).prop_map(Value::from_iter);
        prop_oneof![vec(inner, 0..5).prop_map(Value::Array), members]
    })
}

/// The value with `change` made to each of its parts, from the inside out.
fn rebuilt(value: Value, change: &impl Fn(Value) -> Value) -> Value {
    change(match value {
        Value::Array(items) => items.into_iter().map(|it| rebuilt(it, change)).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(k, v)| (k, rebuilt(v, change))).collect()
        }
        leaf => leaf,
    })
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn read(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

proptest! {
    #[test]
    fn a_canonical_form_reads_back_as_its_value(value in value()) {
        prop_assert_eq!(&read(&Form::Rust.render(&value)), &value);
        // JavaScript does not tell 1.0 from 1.
        let as_floats = |it| rebuilt(it, &|part| part.as_f64().map_or(part.clone(), Value::from));
        let text = Form::JavaScript.render(&value);
        prop_assert_eq!(as_floats(read(&text)), as_floats(value));
        prop_assert_eq!(Form::JavaScript.render(&read(&text)), text);
    }

    #[test]
    fn a_digest_outlasts_the_wire_and_any_order_of_members(value in value()) {
        let reversed = rebuilt(value.clone(), &|part| match part {
            Value::Object(members) => members.into_iter().rev().collect(),
            other => other,
        });
        for form in [Form::Rust, Form::JavaScript] {
            prop_assert_eq!(form.digest(&read(&format!("{reversed:#}"))), form.digest(&value));
        }
    }

    #[test]
    fn each_form_has_its_own_order_of_keys(a in text(), b in text()) {
        prop_assume!(a != b);
        let units = |key: &str| Vec::from_iter(key.encode_utf16());
        for (form, a_first) in [(Form::Rust, a < b), (Form::JavaScript, units(&a) < units(&b))] {
            let text = form.render(&json!({ &a: 0, &b: 1 }));
            prop_assert_eq!(text.ends_with(":1}"), a_first, "{}", text);
        }
    }

    #[test]
    fn escapes_are_mended_as_lossy_decoding_would(
        units in vec(prop_oneof![0xd7ffu16..=0xe000, Just(0x5c), Just(0x75), any::<u16>()], 0..8),
    ) {
        let escaped = String::from_iter(units.iter().map(|unit| match unit {
            0x5c => r"\\ud800".into(),
            unit => format!(r"\u{unit:04X}"),
        }));
        let meant = String::from_utf16_lossy(&units).replace('\\', r"\ud800");
        prop_assert_eq!(read(&well_formed(format!("\"{escaped}\"").into())), json!(meant));
    }

    #[test]
    fn sound_json_is_left_alone_and_never_overrated(value in value()) {
        let pretty = format!("{value:#}");
        prop_assert_eq!(&well_formed(pretty.clone().into()), &pretty);
        prop_assert!(least_bytes(pretty.as_bytes()) <= value.to_string().len());
        let without_text = rebuilt(value, &|part| if part.is_string() { json!(0) } else { part });
        prop_assert_eq!(least_bytes(pretty.as_bytes()), least_bytes(without_text.to_string().as_bytes()));
    }

    #[test]
    fn only_what_is_too_deep_is_emptied_and_it_stays_too_deep(value in value(), levels in 0..6usize) {
        let mut json = value.to_string().into_bytes();
        empty_below(&mut json, levels);
        let left = read(str::from_utf8(&json).unwrap());
        prop_assert_eq!(depth(&left), depth(&value).min(levels + 1));
        prop_assert!(left == value || depth(&value) > levels);
    }
}

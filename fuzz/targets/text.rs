//! The two grammars that are not JSON: a database URL, and the scripted agent's prompt.
#![no_main]
#![allow(dead_code)]

#[path = "../../runner/src/scripted/script.rs"]
mod script;
#[path = "../../storage/src/connect/uri.rs"]
mod uri;

use crate::script::Step;

/// Those of the storage crate's errors that the grammar gives.
enum UrlError {
    Scheme,
    Malformed(&'static str),
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = uri::split(text);
    let steps = script::parse(text);
    assert!(!steps.is_empty());
    for step in steps {
        if let Step::Gate(name) | Step::Touch(name) = step {
            assert!(!name.contains('/') && name != "..", "{name} leaves the workspace");
        }
    }
});

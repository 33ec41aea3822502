//! Text that is not JSON, at every reader that we have for some.

use std::path::Path;

use holdover_config::{Config, MasterKey, duration, parse_keys};
use holdover_protocol::command::ProviderDescriptor;
use holdover_runner::internals::{Redactor, Step, parse_script};
use holdover_storage::Keyring;
use holdover_storage::connect::Target;
use serde_json::Value;

pub fn check(text: &str) {
    let _ = Target::parse(text);
    let _ = duration::parse(text);
    let _ = parse_keys(text);
    settings(text);
    script(text);
    sealed_record(text);
    redaction(text);
}

fn settings(text: &str) {
    // These would have it read any file of this machine.
    if !text.contains("from_file") && !text.contains("ca_bundle") {
        let _ = Config::parse(text, Path::new("/holdover.toml"), &|_| Some("value".into()));
    }
}

fn script(text: &str) {
    let steps = parse_script(text);
    assert!(!steps.is_empty());
    for step in steps {
        if let Step::Gate(name) | Step::Touch(name) | Step::Say { gate: Some((name, _)), .. } = step
        {
            assert!(!name.contains('/') && name != "..", "{name} leaves the workspace");
        }
    }
}

/// A view token is a sealed record in hex.
fn sealed_record(text: &str) {
    let keyring = Keyring::new(&[MasterKey::from([7; 32])]);
    assert_eq!(keyring.open_pass::<Value>("view", text), None, "a record without the key");
}

/// The first line is the value of a variable, and an agent prints it amid the others.
fn redaction(text: &str) {
    let Some((secret, rest)) = text.split_once('\n') else { return };
    let variables = [("KEY".into(), secret.into())].into();
    let redactor = Redactor::new(&variables, &ProviderDescriptor::default());
    let shown = redactor.redact(&format!("{rest}{secret}{rest}"));

    let secret = secret.trim();
    let is_like_the_mask = secret.contains(['[', ']']) || secret == "redacted";
    let is_exempt = secret.len() < 8 || secret.starts_with('/') || is_like_the_mask;
    assert!(is_exempt || !shown.contains(secret), "{shown}");
}

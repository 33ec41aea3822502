//! One message of PRP, at every reader that could get it.

use holdover_protocol::JsonText;
use holdover_protocol::canonical::Form;
use holdover_protocol::codec::{Binding, Codec};
use holdover_protocol::handshake::{Challenged, Hello, respond};
use holdover_protocol::json::{empty_below, well_formed};
use holdover_protocol::message::FromRunner;
use serde_json::{Value, json};

use crate::{grant, identity};

pub fn check(text: &str) {
    handshake(text);
    message(text);
    canonical(text);
    mending(text);
    unparsed(text);
}

fn handshake(text: &str) {
    let (hello, grant) = (Hello::decode(text).unwrap_or_else(|_| plain_hello()), grant());
    assert_eq!(Hello::decode(&hello.encode()).as_ref(), Ok(&hello));
    let challenged = || Challenged::new(&hello, &grant, "nonce".into());
    let mut runner = respond(&hello, &grant.credential, &challenged().1).unwrap();

    assert!(respond(&hello, &grant.credential, text).is_err(), "a challenge without the key");
    assert!(challenged().0.verify(text).is_err(), "a proof without the key");
    assert!(runner.channel.opener.open(text).is_err(), "a frame without the key");
}

fn plain_hello() -> Hello {
    let mut hello = json!({
        "credentialId": "id", "credentialKind": "bootstrap", "clientNonce": "nonce",
        "runnerVersion": "1", "runnerDigest": "digest", "protocolMin": 2, "protocolMax": 2,
    });
    let Value::Object(ids) = json!(identity()) else { unreachable!() };
    hello.as_object_mut().unwrap().extend(ids);
    serde_json::from_value(hello).unwrap()
}

/// What was read once is read again after it has been written.
fn message(text: &str) {
    let binding = Binding { connection_id: "id".into(), connection_lease_id: "lease".into() };
    let codec = Codec::new(identity(), binding);
    let _ = Codec::welcomed(identity(), text);
    if let Ok(message) = codec.decode_to_runner(text) {
        assert_eq!(codec.decode_to_runner(&codec.encode_to_runner(&message)), Ok(message));
    }
    if let Ok(message) = codec.decode_from_runner(text) {
        let written = codec.encode_from_runner(&message);
        assert_eq!(codec.encode_from_runner(&codec.decode_from_runner(&written).unwrap()), written);
        match message {
            FromRunner::Event(event) => drop(event.body()),
            FromRunner::CommandResult(result) => _ = result.failure(),
            _ => {}
        }
    }
}

/// What could be read already is left as it was.
fn mending(text: &str) {
    let mut bytes = text.as_bytes().to_vec();
    empty_below(&mut bytes, 128);
    let mended = well_formed(bytes);
    assert!(mended == text || serde_json::from_str::<Value>(text).is_err());
}

/// What is let in as text reads back from deep inside a record.
fn unparsed(text: &str) {
    let Ok(json) = serde_json::from_str::<JsonText>(text) else { return };
    assert_eq!(json.parse(), Some(serde_json::from_str::<Value>(text).unwrap()));
    let record = format!("{}{json}{}", "[".repeat(20), "]".repeat(20));
    assert!(!json.is_storable() || serde_json::from_str::<Value>(&record).is_ok());
}

fn canonical(text: &str) {
    let Ok(value) = serde_json::from_str::<Value>(text) else { return };
    // serde_json gives this key a meaning where it comes first, so the controller refuses it.
    if !value.to_string().contains("$serde_json::private") {
        assert_eq!(serde_json::from_str::<Value>(&Form::Rust.render(&value)).unwrap(), value);
    }
    Form::JavaScript.render(&value);
}

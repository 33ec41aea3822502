//! Keys, proofs, frames and digests against captured values.

use holdover_protocol::canonical::{Form, content_digest};
use holdover_protocol::catalog::{Catalog, Operation};
use holdover_protocol::channel::Channel;
use holdover_protocol::command::Command;
use holdover_protocol::credential::Credential;
use holdover_protocol::handshake::{Challenged, Grant, Hello, Resume, respond};
use holdover_protocol::warm::Receipt;
use holdover_protocol::{Limits, ProtocolError};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::capture::{json, string, typed, vectors};

/// The terms that a challenge states, for the holder of `token`.
pub fn grant(token: &Value, challenge: &Value) -> Grant {
    Grant {
        credential: Credential::of(&typed(token)),
        lease_id: typed(&challenge["credentialLeaseId"]),
        expires_at: Timestamp::from_millisecond(typed(&challenge["credentialExpiresAtUnixMs"]))
            .unwrap(),
        revocation_epoch: typed(&challenge["revocationEpoch"]),
    }
}

struct Handshake {
    vector: Value,
    hello: Hello,
    grant: Grant,
}

impl Handshake {
    fn both() -> [Handshake; 2] {
        ["bootstrapHandshake", "leaseHandshake"].map(|name| {
            let vector = vectors()[name].take();
            let claims = typed(&vector["challenge"]);
            let hello =
                Hello { claims, protocol_min: 1, protocol_max: 2, resume: Resume::default() };
            Handshake { hello, grant: grant(&vector["token"], &vector["challenge"]), vector }
        })
    }

    fn envelope(kind: &str, payload: Value) -> Value {
        json!({ "protocol": "paperclip.runner", "version": 2, "kind": kind, "payload": payload })
    }

    fn captured_challenge(&self) -> Value {
        let mut payload = self.vector["challenge"].clone();
        payload["serverProof"] = self.vector["serverProof"].clone();
        Self::envelope("auth_challenge", payload)
    }

    fn captured_response(&self) -> Value {
        let challenge = &self.vector["challenge"];
        let payload = json!({
            "credentialId": challenge["credentialId"],
            "clientNonce": challenge["clientNonce"],
            "serverNonce": challenge["serverNonce"],
            "clientProof": self.vector["clientProof"],
        });
        Self::envelope("auth_response", payload)
    }

    fn challenge(&self) -> (Challenged, String) {
        Challenged::new(&self.hello, &self.grant, typed(&self.vector["challenge"]["serverNonce"]))
    }

    fn controller(&self) -> Channel {
        self.challenge().0.verify(&self.captured_response().to_string()).unwrap()
    }

    fn frames(&self, direction: &str) -> Vec<&Value> {
        let frames = self.vector["frames"].as_array().unwrap().iter();
        let frames: Vec<_> = frames.filter(|frame| frame["direction"] == direction).collect();
        assert_eq!(frames.len(), 2);
        frames
    }

    fn exchange(&self, mut channel: Channel, sends: &str, receives: &str) {
        for frame in self.frames(sends) {
            assert_eq!(
                json(&channel.sealer.seal(typed(&frame["plaintext"])).unwrap()),
                frame["wire"]
            );
        }
        for frame in self.frames(receives) {
            assert_eq!(
                channel.opener.open(&frame["wire"].to_string()).unwrap(),
                frame["plaintext"]
            );
        }
    }
}

#[test]
fn a_token_gives_the_captured_credential() {
    for Handshake { vector, grant, .. } in Handshake::both() {
        assert_eq!(grant.credential.id, vector["credentialId"]);
        assert_eq!(const_hex::encode(grant.credential.auth_key), vector["authKeyHex"]);
        assert_eq!(Form::Rust.render(&vector["challenge"]), vector["canonicalChallenge"]);
    }
}

#[test]
fn the_controller_reproduces_both_handshakes_and_their_frames() {
    for handshake in Handshake::both() {
        assert_eq!(json(&handshake.challenge().1), handshake.captured_challenge());
        handshake.exchange(handshake.controller(), "core_to_client", "client_to_core");
    }
}

#[test]
fn the_runner_reproduces_both_handshakes_and_their_frames() {
    for handshake in Handshake::both() {
        let challenge = handshake.captured_challenge().to_string();
        let runner = respond(&handshake.hello, &handshake.grant.credential, &challenge).unwrap();
        assert_eq!(json(&runner.response), handshake.captured_response());
        handshake.exchange(runner.channel, "client_to_core", "core_to_client");
    }
}

#[test]
fn a_hello_is_admitted_only_on_its_own_live_grant() {
    let [Handshake { hello, grant, .. }, lease] = Handshake::both();
    let (identity, now) =
        (&hello.claims.identity, grant.expires_at - SignedDuration::from_millis(1));
    assert_eq!(grant.admits(&hello, identity, now), Ok(()));
    assert_eq!(grant.admits(&hello, identity, grant.expires_at), Err(ProtocolError::Credential));
    assert_eq!(lease.grant.admits(&hello, identity, now), Err(ProtocolError::Credential));

    let mut other_run = identity.clone();
    other_run.run_id = "run-2".into();
    assert_eq!(grant.admits(&hello, &other_run, now), Err(ProtocolError::Identity));
    let old = Hello { protocol_max: 1, ..hello.clone() };
    assert_eq!(grant.admits(&old, identity, now), Err(ProtocolError::Version));
}

#[test]
fn altered_and_replayed_handshakes_are_refused() {
    let [ours, theirs] = Handshake::both();
    let refusal = |hello, challenge: &Value| {
        respond(hello, &ours.grant.credential, &challenge.to_string()).unwrap_err()
    };
    for field in ours.vector["challenge"].as_object().unwrap().keys() {
        let mut altered = ours.captured_challenge();
        altered["payload"][field] = "other".into();
        assert_eq!(refusal(&ours.hello, &altered), ProtocolError::Proof, "{field}");
    }
    assert_eq!(refusal(&ours.hello, &theirs.captured_challenge()), ProtocolError::Proof);
    let mut redial = ours.hello.clone();
    redial.claims.client_nonce = "fresh".into();
    assert_eq!(refusal(&redial, &ours.captured_challenge()), ProtocolError::Identity);

    let foreign = ours.challenge().0.verify(&theirs.captured_response().to_string());
    assert_eq!(foreign.unwrap_err(), ProtocolError::Proof);
    let (fresh, _) = Challenged::new(&ours.hello, &ours.grant, "fresh".into());
    assert_eq!(
        fresh.verify(&ours.captured_response().to_string()).unwrap_err(),
        ProtocolError::Proof
    );
}

#[test]
fn replayed_reordered_altered_and_foreign_frames_are_refused() {
    let [ours, theirs] = Handshake::both();
    let wire = |handshake: &Handshake, direction, index: usize| {
        handshake.frames(direction)[index]["wire"].clone()
    };
    let (first, second) = (wire(&ours, "client_to_core", 0), wire(&ours, "client_to_core", 1));
    let mut opener = ours.controller().opener;
    let mut open = |frame: &Value| opener.open(&frame.to_string()).map(drop);

    assert_eq!(open(&second), Err(ProtocolError::Counter { expected: 0, got: 1 }));
    let (mut renumbered, mut altered) = (second.clone(), first.clone());
    renumbered["counter"] = 0.into();
    let mut bytes = const_hex::decode(string(&first["ciphertext"])).unwrap();
    bytes[0] ^= 1;
    altered["ciphertext"] = const_hex::encode(bytes).into();
    let (reflected, foreign) =
        (wire(&ours, "core_to_client", 0), wire(&theirs, "client_to_core", 0));
    for forged in [renumbered, altered, reflected, foreign] {
        assert_eq!(open(&forged), Err(ProtocolError::Forged));
    }
    let unsealed = json(string(&ours.frames("client_to_core")[0]["plaintext"]));
    assert_eq!(open(&unsealed), Err(ProtocolError::Malformed("secure frame")));

    assert_eq!(open(&first), Ok(()));
    assert_eq!(open(&first), Err(ProtocolError::Counter { expected: 1, got: 0 }));
    assert_eq!(open(&second), Ok(()));
}

#[test]
fn an_oversized_message_uses_up_no_counter() {
    let [handshake, _] = Handshake::both();
    let mut channel = handshake.controller();
    let sealed = channel.sealer.seal("x".repeat(Limits::PAPERCLIP.frame_bytes / 2));
    assert!(matches!(sealed, Err(ProtocolError::TooLarge(_))));
    handshake.exchange(channel, "core_to_client", "client_to_core");
}

#[test]
fn tool_inputs_give_the_captured_digests() {
    let cases: [Value; 6] = typed(&vectors()["semanticInputDigests"]);
    for case in cases {
        let input = json(string(&case["inputOnWire"]));
        assert_eq!(Form::JavaScript.render(&input), case["canonical"]);
        assert_eq!(content_digest(&input), case["digest"]);
    }
}

#[test]
fn catalogs_give_the_captured_digests_in_any_order() {
    let cases: [Value; 2] = typed(&vectors()["catalogDigests"]);
    for case in cases {
        let listed = json(string(&case["operationsJson"]));
        assert_eq!(Form::JavaScript.render(&listed), case["canonical"]);
        let mut operations: Vec<Operation> = typed(&listed);
        operations.reverse();
        assert_eq!(Catalog::new(operations).catalog_digest, case["digest"]);
    }
}

#[test]
fn the_two_canonical_forms_differ_as_captured() {
    let case = &vectors()["formsDiffer"];
    let value = json(string(&case["json"]));
    assert_eq!(Form::Rust.render(&value), case["formR"]);
    assert_eq!(Form::JavaScript.render(&value), case["formJ"]);
}

#[test]
fn a_warm_attach_gives_the_captured_receipt() {
    let case = &vectors()["warmTransition"];
    let (attach, captured): (Command, _) = (typed(&case["command"]), &case["receipt"]);
    let receipt = Receipt::new(
        typed(&captured["oldIdentity"]),
        typed(&attach.payload.to_value()["paperclipNextAuthority"]),
        &attach,
        &typed(&case["commandResultPayload"]),
        typed(captured),
    );
    assert_eq!(json!(receipt), *captured);
    assert_eq!(Form::Rust.render(&json!(receipt.body)), case["canonicalReceiptBody"]);
}

//! What the targets share. The names are those of the captures that seed them.

use holdover_protocol::Identity;
use holdover_protocol::credential::{Credential, Token};
use holdover_protocol::handshake::Grant;
use jiff::Timestamp;

pub fn identity() -> Identity {
    Identity {
        runner_instance_id: "runner-1".into(),
        environment_lease_id: "envlease-1".into(),
        run_id: "run-1".into(),
        normalized_session_id: "session-1".into(),
        turn_id: "turn-1".into(),
        item_id: "item-1".into(),
    }
}

pub fn ticket() -> Token {
    "ticket".to_owned().into()
}

pub fn grant() -> Grant {
    let credential = Credential::of(&ticket());
    Grant { credential, lease_id: None, expires_at: Timestamp::MAX, revocation_epoch: 0 }
}

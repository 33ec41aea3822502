//! The fuzz targets. Each module's `check` takes any input, and panics if it finds a fault.

pub mod agent;
pub mod import;
pub mod journal;
pub mod session;
pub mod text;
pub mod wire;

use std::time::Duration;

use holdover_protocol::Identity;
use holdover_protocol::credential::{Credential, Token};
use holdover_protocol::endpoint::Endpoint;
use holdover_protocol::handshake::Grant;
use holdover_protocol::runner::{Config, Now};
use jiff::Timestamp;

const START: Now = Now { wall: Timestamp::UNIX_EPOCH, steady: Duration::ZERO };

/// As in the captures that seed the targets.
fn identity() -> Identity {
    Identity {
        runner_instance_id: "runner-1".into(),
        environment_lease_id: "envlease-1".into(),
        run_id: "run-1".into(),
        normalized_session_id: "session-1".into(),
        turn_id: "turn-1".into(),
        item_id: "item-1".into(),
    }
}

fn ticket() -> Token {
    "ticket".to_owned().into()
}

fn grant() -> Grant {
    let credential = Credential::of(&ticket());
    Grant { credential, lease_id: None, expires_at: Timestamp::MAX, revocation_epoch: 0 }
}

fn config() -> Config {
    Config {
        identity: identity(),
        endpoint: Endpoint::Connect { connect_url: "ws://controller".into(), ca_bundle_path: None },
        runner_version: "1".into(),
        runner_digest: "digest".into(),
        max_runtime: None,
        reconnect_grace: Duration::from_secs(420),
        silence_timeout: Duration::from_secs(20),
        max_outbox_bytes: 4096,
        seed: [0; 32],
    }
}

//! Paperclip's Runner locks a session of Claude's by listening on two of three loopback ports. They
//! are among those that the kernel gives to outgoing connections, of which other tests make many.

use std::net::{Ipv4Addr, TcpListener};

use sha2::{Digest, Sha256};

use crate::harness::*;

const FIRST_PORT: u16 = 49_152;
const PORTS: u16 = 16_384;

/// While this lives, no new connection is given one of a session's ports. A closed one that has it
/// already lets go within a minute, and Holdover tries for longer than that.
pub struct Reservation(Vec<TcpListener>);

impl Reservation {
    pub fn of_session(world: &World, run: &Run) -> Self {
        // The kernel passes over a port that is bound on any address.
        let address = world.address().ip();
        Self(ports(world, run).map(|port| TcpListener::bind((address, port)).unwrap()).collect())
    }

    /// Stands in the Runner's way for as long as the result lives.
    pub async fn occupy(&self) -> Vec<TcpListener> {
        let bind = |reserved: &TcpListener| {
            TcpListener::bind((Ipv4Addr::LOCALHOST, reserved.local_addr().unwrap().port())).ok()
        };
        eventually("two of the session's ports to be free", async || {
            Some(self.0.iter().filter_map(bind).collect::<Vec<_>>()).filter(|held| held.len() >= 2)
        })
        .await
    }
}

/// They follow from a digest of the user and of Claude's home.
fn ports(world: &World, run: &Run) -> impl Iterator<Item = u16> {
    let session = run["session"].as_str().unwrap();
    let suffix = const_hex::encode(&Sha256::digest(session)[..8]);
    let runners = world.directory("runners").canonicalize().unwrap();
    let home = runners.join(format!("sessions/{session}/home/acpx/{session}-{suffix}/claude-home"));
    let user = nix::unistd::getuid();
    let digest =
        Sha256::digest(format!("paperclip-managed-codex-lease-v2:{user}\0{}", home.display()));
    let number = |at: usize| u16::from_be_bytes([digest[at], digest[at + 1]]) % PORTS;
    let (start, step) = (number(0), number(2) | 1);
    (0..3).map(move |index| FIRST_PORT + (start + index * step) % PORTS)
}

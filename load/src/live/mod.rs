//! The scenarios that run end to end: real server processes, HTTP, WebSockets and encryption.

mod api;
pub mod app_server;
mod chaos;
mod chatter;
mod checker;
mod cluster;
mod deploy;
mod failover;
mod fleet;
mod history;
mod neighbours;
mod puppet;
mod race;
mod stream;
mod tool;
mod tour;
mod viewer;

pub use chaos::Chaos;
pub use deploy::Deploy;
pub use failover::Failover;
pub use history::History;
pub use neighbours::Neighbours;
pub use stream::Stream;

use self::fleet::Fleet;
use crate::report::{Arm, Bound, Gate, Unit};

/// What one server owns at most, by default.
const MAX_RUNS: i64 = 20_000;

/// For checkpoints, liveness and requests.
const CONNECTIONS_PER_SERVER: u32 = 3 + 2 + 10;

/// `servers` is the most that were alive at once.
fn judge_connections(fleet: &Fleet, servers: u32, arm: &mut Arm) -> Gate {
    let peak = (fleet.peak_connections.get() as f64).max(arm.value("connections").unwrap_or(0.0));
    arm.metric("connections", peak, Unit::Count);
    arm.gate("connections", Bound::AtMost, f64::from(servers * CONNECTIONS_PER_SERVER))
}

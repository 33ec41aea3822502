//! The faults that a seed stands for.

use std::ops::Range;
use std::time::Duration;

use holdover_storage::dev::Shutdown;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use strum::VariantArray;

use super::LEASE;
use super::statements::Commit;

const SERVER_CALM_MS: Range<u64> = 200..1500;
const DATABASE_CALM_MS: Range<u64> = 3000..15_000;
const BRIEF_MS: Range<u64> = 50..1500;
/// How long a fault that is aimed at a commit waits for one.
const WAIT_FOR_A_COMMIT: Duration = Duration::from_secs(2);

/// What is done to one server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum FaultKind {
    Sigkill,
    Sigterm,
    Sigstop,
    /// A kill that nobody notices: its connections stay open, and what it sent arrives late.
    PowerLoss,
    DatabaseCut,
    DatabaseStall,
    /// It loses its lock, and gets its other connections back first. Only the fence stops it then.
    LockLoss,
    /// Of its Runners' and peers' connections.
    SocketsCut,
    SocketsStall,
    /// Everything stalls.
    Partition,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    /// It strikes when this has passed, or just after any of `commits`.
    pub calm: Duration,
    pub commits: Vec<Commit>,
    pub length: Duration,
}

impl Fault {
    pub fn draw(rng: &mut StdRng) -> Self {
        let kind = *FaultKind::VARIANTS.choose(rng).expect("there are variants");
        let (mut calm, mut commits) = (millis(rng, SERVER_CALM_MS), Vec::new());
        if rng.random_bool(0.5) {
            // The two that come all the time would leave the others no chance.
            let chance = |commit| {
                if matches!(commit, Commit::Checkpoint | Commit::Renewal) { 0.2 } else { 0.6 }
            };
            commits
                .extend(Commit::VARIANTS.iter().filter(|commit| rng.random_bool(chance(**commit))));
            calm = WAIT_FOR_A_COMMIT;
        }
        let past_the_lease = if rng.random_bool(0.15) { LEASE } else { Duration::ZERO };
        Self { kind, calm, commits, length: past_the_lease + millis(rng, BRIEF_MS) }
    }
}

/// A restart of Postgres.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outage {
    pub calm: Duration,
    pub how: Shutdown,
}

impl Outage {
    pub fn draw(rng: &mut StdRng) -> Self {
        let how = if rng.random() { Shutdown::Crash } else { Shutdown::Fast };
        Self { calm: millis(rng, DATABASE_CALM_MS), how }
    }
}

fn millis(rng: &mut StdRng, range: Range<u64>) -> Duration {
    Duration::from_millis(rng.random_range(range))
}

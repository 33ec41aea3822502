//! The machine's only source of chance, so that the same seed and inputs give the same run.

use holdover_storage::{CallId, DecisionId};
use jiff::Timestamp;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub(super) struct Entropy {
    rng: StdRng,
    decisions: u16,
}

impl Entropy {
    pub fn new(seed: [u8; 32]) -> Self {
        Self { rng: StdRng::from_seed(seed), decisions: 0 }
    }

    /// 256 bits in hex.
    pub fn secret(&mut self) -> String {
        const_hex::encode(self.rng.random::<[u8; 32]>())
    }

    pub fn call(&mut self) -> CallId {
        CallId::from_random(self.rng.random())
    }

    /// Decisions are listed by id, so those of one millisecond are counted.
    pub fn decision(&mut self, now: Timestamp) -> DecisionId {
        self.decisions = self.decisions.wrapping_add(1);
        let mut rest: [u8; 10] = self.rng.random();
        rest[..2].copy_from_slice(&self.decisions.to_be_bytes());
        DecisionId::at(now, rest)
    }
}

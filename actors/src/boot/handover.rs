//! Handing every run over, when the server drains or exits.

use std::time::Duration;

use actix::Addr;
use holdover_storage::StorageError;
use tokio::time::Instant;

use super::Boot;
use crate::backoff::Backoff;
use crate::run::machine::Input;
use crate::run::{ForMachine, ReleaseUnlinked};

/// How long runs get to commit what is pending when they are handed over.
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);

/// Runs that leave together wait for each other at the next server, so they leave in waves.
const MIN_WAVE: usize = 12;
const WAVE_GAP: Duration = Duration::from_millis(30);
/// Three seconds of them, which leaves time to exit within the shortest usual grace.
const MAX_WAVES: usize = 100;

impl Boot {
    /// Hands every run over. The server must already be draining.
    pub async fn release_runs(&self) -> Result<(), StorageError> {
        let _alone = self.claiming.write().await;
        let mut runs: Vec<_> = self.runs.iter().map(|run| run.address.clone()).collect();
        runs.iter().for_each(|run| run.do_send(ReleaseUnlinked));
        let wave = MIN_WAVE.max(runs.len().div_ceil(MAX_WAVES));
        let mut beat = tokio::time::interval(WAVE_GAP);
        while !runs.is_empty() {
            beat.tick().await;
            runs.retain(Addr::connected);
            runs.drain(..wave.min(runs.len()))
                .for_each(|run| run.do_send(ForMachine(Input::Release)));
        }
        let (deadline, mut backoff) = (Instant::now() + RELEASE_PATIENCE, Backoff::millis(1, 50));
        while !self.runs.is_empty() && Instant::now() < deadline {
            backoff.wait().await;
        }
        // What these have not committed, they have not acknowledged.
        self.runs.iter().for_each(|run| run.abort.cancel());
        self.node.store.release_all(self.id).await
    }
}

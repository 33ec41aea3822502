//! Pauses between tries.

use std::time::Duration;

use holdover_storage::StorageError;

/// Pauses that double up to a cap.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Backoff {
    next: Duration,
    cap: Duration,
}

impl Backoff {
    pub const fn millis(first: u64, cap: u64) -> Self {
        Self { next: Duration::from_millis(first), cap: Duration::from_millis(cap) }
    }

    pub fn pause(&mut self) -> Duration {
        let doubled = self.cap.min(self.next * 2);
        std::mem::replace(&mut self.next, doubled)
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.pause()).await;
    }
}

/// Repeats a statement while the database is unavailable. The caller bounds this: a run's actor
/// ends with its lease.
pub(crate) async fn patiently<T, F>(mut statement: impl FnMut() -> F) -> Result<T, StorageError>
where
    F: Future<Output = Result<T, StorageError>>,
{
    let mut backoff = Backoff::millis(20, 500);
    loop {
        match statement().await {
            Err(error) if error.is_transient() => backoff.wait().await,
            result => return result,
        }
    }
}

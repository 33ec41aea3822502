//! How long a starting server waits for its database.

use std::time::{Duration, Instant};

use crate::OpenError;

/// A database that is started together with its servers may be a little behind them.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(1);

/// Repeats a step of start-up while the database is unavailable, for 10 s from its first failure.
pub async fn wait_for_database<T, E: Into<OpenError>>(
    mut step: impl AsyncFnMut() -> Result<T, E>,
) -> Result<T, OpenError> {
    let mut first_failure = None;
    loop {
        let error = match step().await {
            Ok(done) => return Ok(done),
            Err(error) => error.into(),
        };
        let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
        if !error.is_transient() || waited >= PATIENCE {
            return Err(error);
        }
        tracing::warn!(%error, "waiting for the database");
        tokio::time::sleep(PAUSE).await;
    }
}

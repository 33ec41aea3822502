//! Trying a request again while servers are being replaced.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::client::ApiError;
use super::terminal;

/// Paces the attempts at a request that is safe to repeat, through one outage.
pub struct Retry {
    limit: Duration,
    since: Option<Instant>,
    told: bool,
}

impl Retry {
    const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
    const LONGEST_PAUSE: Duration = Duration::from_secs(1);
    /// The user is told of an outage only after this long. A failover is over sooner.
    const QUIET: Duration = Duration::from_secs(2);

    pub fn within(limit: Duration) -> Self {
        Self { limit, since: None, told: false }
    }

    /// Waits until the next attempt is due, or gives `error` back if there is to be none.
    pub async fn after(&mut self, error: ApiError) -> Result<(), ApiError> {
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if !error.is_transient() || waited >= self.limit {
            return Err(error);
        }
        if waited >= Self::QUIET && !std::mem::replace(&mut self.told, true) {
            let limit = humantime::format_duration(self.limit);
            terminal::note(format_args!("[{error}. Trying again for up to {limit}]"));
        }
        sleep((waited / 2).clamp(Self::SHORTEST_PAUSE, Self::LONGEST_PAUSE)).await;
        Ok(())
    }
}

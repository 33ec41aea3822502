//! When to dial again, and when to give up.

use std::time::Duration;

pub(super) const MIN_DELAY: Duration = Duration::from_millis(20);
const MAX_DELAY: Duration = Duration::from_secs(1);
const MAX_PATIENCE: Duration = Duration::from_secs(8);

/// How many connections in a row may end within [`MAX_DELAY`] and still be redialled at once.
/// Without a limit, a controller that welcomes and then closes would be dialled in a tight loop.
const FREE_FLAPS: u32 = 8;

#[derive(Debug)]
pub(super) struct Redial {
    grace: Duration,
    welcomed: bool,
    /// When `welcomed` last changed.
    since: Duration,
    /// How many connections in a row have been short.
    flaps: u32,
}

impl Redial {
    pub fn new(grace: Duration, now: Duration) -> Self {
        Self { grace, welcomed: false, since: now, flaps: 0 }
    }

    pub fn grace_ends(&self) -> Option<Duration> {
        (!self.welcomed).then(|| self.since.saturating_add(self.grace))
    }

    pub fn welcomed(&mut self, now: Duration) {
        (self.welcomed, self.since) = (true, now);
    }

    /// A connection that is closed on purpose is no sign of trouble.
    pub fn forget_flaps(&mut self) {
        self.flaps = 0;
    }

    /// How long to wait for an answer to a dial. It starts short, to get past an address that is
    /// dead, and grows, so as not to keep losing a place in line at a server that thousands dial.
    pub fn patience(&self, now: Duration) -> Duration {
        now.saturating_sub(self.since).saturating_mul(3).min(MAX_PATIENCE)
    }

    /// The delay before the next attempt. It is an eighth of the outage so far, so waiting adds
    /// little to a short one, and a long one is not spent dialling.
    pub fn closed(&mut self, now: Duration) -> Duration {
        let elapsed = now.saturating_sub(self.since);
        if !self.welcomed {
            return (elapsed / 8).clamp(MIN_DELAY, MAX_DELAY);
        }
        (self.welcomed, self.since) = (false, now);
        self.flaps = if elapsed < MAX_DELAY { self.flaps.saturating_add(1) } else { 0 };
        (MIN_DELAY * self.flaps.saturating_sub(FREE_FLAPS)).min(MAX_DELAY)
    }
}

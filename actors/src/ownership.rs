//! The decisions about leases and unowned runs, without I/O or a clock. `lease` and `registry`
//! carry them out.

use std::time::Duration;

use holdover_storage::Peer;
use tokio::time::Instant;

/// A restart of Postgres frees every lock, and live peers need this long to take theirs again.
pub(crate) const LOCKS_SETTLE: Duration = Duration::from_secs(5);
/// How long a run is left for the server that its Runner dials.
const DIAL_WINDOW: Duration = Duration::from_secs(2);
/// Lets peers take their shares before the next is worked out.
const SHARE_INTERVAL: Duration = Duration::from_millis(50);
/// The most runs that one statement claims.
const MAX_CLAIM: usize = 500;

/// What a server believes of its own lease.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Term {
    /// How many things need the lease.
    pub holders: usize,
    /// Counted from before the renewing statement was sent, so it passes before the database's.
    /// `None` while the server is idle.
    pub valid_until: Option<Instant>,
}

impl Term {
    pub fn is_live(&self, now: Instant) -> bool {
        self.valid_until.is_some_and(|until| now < until)
    }

    /// When a third of the lease has passed.
    pub fn renewal_due(&self, duration: Duration) -> Option<Instant> {
        self.valid_until.map(|until| until - duration * 2 / 3)
    }

    /// Whether the lease has to be started, renewed or let go.
    pub fn has_news(&self, duration: Duration, now: Instant) -> bool {
        (self.holders > 0) != self.valid_until.is_some()
            || self.renewal_due(duration).is_some_and(|due| due <= now)
    }

    /// Lets the lease go if nothing needs it, and says whether it did.
    pub fn rest(&mut self) -> bool {
        self.valid_until.take_if(|_| self.holders == 0);
        self.holders == 0
    }

    /// Whether the database now agrees with this term. It keeps a server busy that asked to rest
    /// while it owns runs.
    pub fn is_in_step(&self, owns_runs: bool) -> bool {
        self.valid_until.is_some() || !owns_runs
    }

    /// Says whether the renewal counts: a late reply cannot undo the passing of the deadline.
    pub fn renewed(&mut self, sent: Instant, duration: Duration, now: Instant) -> bool {
        let in_time = self.valid_until.is_none() || self.is_live(now);
        if in_time {
            self.valid_until = Some(sent + duration);
        }
        in_time
    }
}

/// What a server makes of a peer's lease.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Live,
    Dead,
    /// Its lock is free, but that may be Postgres's doing.
    Doubtful,
}

/// `locks_settled` says that this server has been connected for [`LOCKS_SETTLE`], and `second_sign`
/// that something besides its lock says that the peer is dead.
pub(crate) fn standing(peer: &Peer, locks_settled: bool, second_sign: bool) -> Standing {
    match (peer.holds_lock, peer.lease_left) {
        (_, Some(Duration::ZERO)) => Standing::Dead,
        (true, _) => Standing::Live,
        (false, _) if locks_settled || second_sign => Standing::Dead,
        (false, _) => Standing::Doubtful,
    }
}

/// How many unowned runs to claim now, and when to look again.
#[derive(Debug)]
pub(crate) struct Share {
    pub runs: usize,
    pub wait: Duration,
}

/// `waited` is how long there have been unowned runs.
pub(crate) fn share(unowned: usize, peers: &[Peer], waited: Duration) -> Share {
    let others = peers.iter().filter(|peer| peer.ready && peer.holds_lock).count();
    let runs = unowned.div_ceil(others + 1).min(MAX_CLAIM);
    match DIAL_WINDOW.saturating_sub(waited) {
        _ if others == 0 => Share { runs, wait: Duration::ZERO },
        Duration::ZERO => Share { runs, wait: SHARE_INTERVAL },
        wait => Share { runs: 0, wait },
    }
}

#[cfg(test)]
mod tests {
    use holdover_storage::ServerId;

    use super::*;

    fn peer(holds_lock: bool, lease_left: Option<u64>) -> Peer {
        let lease_left = lease_left.map(Duration::from_secs);
        Peer {
            id: ServerId::generate(),
            address: String::new(),
            ready: true,
            holds_lock,
            lease_left,
        }
    }

    #[test]
    fn a_live_lease_is_respected_whatever_the_signs() {
        assert_eq!(standing(&peer(true, Some(9)), true, true), Standing::Live);
        assert_eq!(standing(&peer(true, None), true, true), Standing::Live);
        assert_eq!(standing(&peer(true, Some(0)), false, false), Standing::Dead);
    }

    #[test]
    fn a_free_lock_just_after_connecting_needs_a_second_sign() {
        assert_eq!(standing(&peer(false, Some(9)), false, false), Standing::Doubtful);
        assert_eq!(standing(&peer(false, Some(9)), false, true), Standing::Dead);
        assert_eq!(standing(&peer(false, Some(9)), true, false), Standing::Dead);
    }

    #[test]
    fn a_renewal_that_is_answered_after_the_deadline_does_not_count() {
        let (start, lease) = (Instant::now(), Duration::from_secs(60));
        let mut term = Term { holders: 1, valid_until: None };
        assert!(term.renewed(start, lease, start + lease / 2));
        assert_eq!(term.renewal_due(lease), Some(start + lease / 3));

        assert!(!term.renewed(start + lease / 2, lease, start + lease));
        assert!(!term.is_live(start + lease));
    }

    #[test]
    fn unowned_runs_are_left_for_their_runners_to_dial_and_then_shared() {
        let runs = |peers: &[Peer], waited| share(9, peers, waited).runs;
        assert_eq!(runs(&[peer(false, None)], Duration::ZERO), 9);
        assert_eq!(runs(&[peer(true, None)], DIAL_WINDOW / 2), 0);
        assert_eq!(runs(&[peer(true, None)], DIAL_WINDOW), 5);
    }
}

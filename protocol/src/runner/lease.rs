//! The connection lease: the Runner's right to come back, and its renewal.

use std::time::Duration;

use jiff::Timestamp;

use super::{Fatal, Hangup};
use crate::handshake::Challenge;
use crate::message::{LeaseRenew, LeaseRenewed, Welcome};

const MIN_RETRY_MS: i64 = 100;
const MAX_RETRY_MS: i64 = 5000;

/// Times are Unix milliseconds, as on the wire, where they must match exactly.
#[derive(Debug)]
pub(super) struct Lease {
    pub id: String,
    pub expires_at: i64,
    pub epoch: u64,
    /// Absent if the controller does not renew.
    renew_at: Option<i64>,
    /// A request is unanswered, so the controller may hold a later expiry than this one.
    asked: bool,
}

impl Lease {
    pub fn new(welcome: &Welcome, now: Timestamp) -> Self {
        let expires_at = welcome.connection_lease_expires_at_unix_ms;
        let renews = welcome.connection_lease_renewal_version == Some(1);
        Self {
            id: welcome.connection_lease_id.clone(),
            expires_at,
            epoch: welcome.connection_lease_revocation_epoch,
            renew_at: renews.then(|| now.as_millisecond().midpoint(expires_at)),
            asked: false,
        }
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        now.as_millisecond() >= self.expires_at
    }

    pub fn timeout(&self, may_renew: bool, now: Timestamp) -> Duration {
        let renew_at = self.renew_at.filter(|_| may_renew).unwrap_or(i64::MAX);
        let wait = renew_at.min(self.expires_at).saturating_sub(now.as_millisecond());
        Duration::from_millis(wait.try_into().unwrap_or(0))
    }

    /// A challenge may bring the answer to a renewal whose reply was lost.
    pub fn check_challenge(&mut self, terms: &Challenge, now: Timestamp) -> Result<(), Hangup> {
        let stated = terms.credential_expires_at_unix_ms;
        if terms.credential_lease_id.as_ref() != Some(&self.id)
            || terms.revocation_epoch != self.epoch
            || stated < self.expires_at
        {
            return Err(Hangup::Lease);
        }
        self.extend(stated, now).map_err(|_| Hangup::Lease)
    }

    pub fn check_welcome(&self, welcome: &Welcome) -> Result<(), Hangup> {
        let same = welcome.connection_lease_id == self.id
            && welcome.connection_lease_expires_at_unix_ms == self.expires_at
            && welcome.connection_lease_revocation_epoch == self.epoch;
        same.then_some(()).ok_or(Hangup::Lease)
    }

    pub fn poll_renewal(&mut self, now: Timestamp) -> Option<LeaseRenew> {
        let now = now.as_millisecond();
        let renew_at = self.renew_at.as_mut().filter(|at| **at <= now)?;
        *renew_at = now + ((self.expires_at - now) / 4).clamp(MIN_RETRY_MS, MAX_RETRY_MS);
        self.asked = true;
        Some(LeaseRenew {
            connection_lease_expires_at_unix_ms: self.expires_at,
            connection_lease_revocation_epoch: self.epoch,
        })
    }

    /// A repeated request gets a repeated reply, which changes nothing.
    pub fn renewed(&mut self, reply: &LeaseRenewed, now: Timestamp) -> Result<(), Fatal> {
        if reply.connection_lease_revocation_epoch != self.epoch {
            return Err(Fatal::UnaskedRenewal);
        }
        self.extend(reply.connection_lease_expires_at_unix_ms, now)
    }

    fn extend(&mut self, expires_at: i64, now: Timestamp) -> Result<(), Fatal> {
        if expires_at > self.expires_at {
            if !std::mem::take(&mut self.asked) {
                return Err(Fatal::UnaskedRenewal);
            }
            self.expires_at = expires_at;
            self.renew_at = Some(now.as_millisecond().midpoint(expires_at));
        }
        Ok(())
    }
}

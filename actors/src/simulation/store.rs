//! The modelled store: each method is one statement of `holdover_storage::Store`, on values that
//! are not sealed. `tests::contract` holds the two together.

mod attempts;
mod claims;
mod runs;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use holdover_storage::{Fence, Notice, Peer, RunId, ServerId};

pub use self::claims::Claim;
pub use self::runs::{Head, Run};

#[derive(Default)]
pub struct Store {
    /// The database's clock.
    pub now: Duration,
    /// Sent by statements, and not yet delivered.
    pub notices: Vec<Notice>,
    pub locks: BTreeSet<ServerId>,
    pub runs: BTreeMap<RunId, Run>,
    servers: BTreeMap<ServerId, Server>,
    paused: bool,
}

struct Server {
    ready: bool,
    /// `None` while it is idle.
    expires: Option<Duration>,
    /// What its claims and admissions have locked, and not yet committed. They end with the row.
    locked_runs: BTreeSet<RunId>,
}

/// Another statement holds a lock on the row.
#[derive(Debug)]
pub struct RowLocked;

impl Store {
    /// A session that still holds the lock is ended, and the next try gets it.
    pub fn lock(&mut self, server: ServerId) -> bool {
        !self.locks.remove(&server) && self.locks.insert(server)
    }

    pub fn enrol(&mut self, server: ServerId) {
        self.servers
            .insert(server, Server { ready: true, expires: None, locked_runs: BTreeSet::new() });
    }

    pub fn set_unready(&mut self, server: ServerId) {
        self.servers.entry(server).and_modify(|row| row.ready = false);
    }

    /// Gives how many runs the server owns, or `None` if it was marked dead.
    pub fn renew(&mut self, server: ServerId, lease: Duration) -> Option<usize> {
        self.servers.get_mut(&server)?.expires = Some(self.now + lease);
        let lease_ms = lease.as_millis() as u64;
        self.notices.push(Notice::Busy { server, address: String::new(), lease_ms });
        self.announce_unowned();
        Some(self.owned_by(server).len())
    }

    /// Answers as [`Self::renew`] does.
    pub fn rest(&mut self, server: ServerId) -> Result<Option<usize>, RowLocked> {
        let owned = self.owned_by(server).len();
        let Some(row) = self.servers.get_mut(&server) else { return Ok(None) };
        if !row.locked_runs.is_empty() {
            return Err(RowLocked);
        }
        row.expires.take_if(|_| owned == 0);
        self.notices.extend((!self.is_busy(server)).then_some(Notice::Idle { server }));
        self.announce_unowned();
        Ok(Some(owned))
    }

    fn announce_unowned(&mut self) {
        let is_ownerless = |run: &RunId| self.head(*run).is_some_and(|head| head.owner.is_none());
        let any = self.unowned().iter().any(is_ownerless);
        self.notices.extend(any.then_some(Notice::Unowned));
    }

    pub fn peers(&self, me: ServerId) -> Vec<Peer> {
        let peer = |(id, row): (&ServerId, &Server)| Peer {
            id: *id,
            address: String::new(),
            ready: row.ready,
            holds_lock: self.locks.contains(id),
            lease_left: row.expires.map(|expires| expires.saturating_sub(self.now)),
        };
        self.servers.iter().filter(|(id, _)| **id != me).map(peer).collect()
    }

    pub fn mark_dead(&mut self, server: ServerId) -> bool {
        let Some(row) = self.servers.get(&server) else { return false };
        let over = row.expires.is_some_and(|at| at < self.now) || !self.locks.contains(&server);
        if over {
            self.locks.remove(&server);
            self.leave(server);
        }
        over
    }

    pub fn leave(&mut self, server: ServerId) {
        self.notices.extend(self.servers.remove(&server).map(|_| Notice::Gone { server }));
    }

    fn is_busy(&self, server: ServerId) -> bool {
        self.servers.get(&server).is_some_and(|row| row.expires.is_some())
    }

    pub fn head(&self, run: RunId) -> Option<&Head> {
        self.runs.get(&run)?.head.as_ref()
    }

    fn heads(&self) -> impl Iterator<Item = (RunId, &Head)> {
        self.runs.iter().filter_map(|(id, run)| Some((*id, run.head.as_ref()?)))
    }

    fn owned_by(&self, server: ServerId) -> Vec<RunId> {
        self.heads().filter(|(_, head)| head.owner == Some(server)).map(|(run, _)| run).collect()
    }

    fn passes(&self, fence: Fence) -> bool {
        let head = self.head(fence.run).map(|head| (head.owner, head.generation));
        head == Some((Some(fence.owner), fence.generation))
    }

    pub fn run(&mut self, run: RunId) -> &mut Run {
        self.runs.get_mut(&run).unwrap()
    }
}

//! The server's lease: one advisory lock, and one row that is renewed only while there is work.

use std::sync::Arc;
use std::time::Duration;

use holdover_storage::{LockSession, Notice, ServerId, StorageError, Store};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use crate::backoff::Backoff;
use crate::ownership::Term;

/// After this the lock connection counts as broken, and is opened again.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long new work waits for an idle server's first renewal.
const START_TIMEOUT: Duration = Duration::from_secs(4);
const FIRST_BACKOFF: Backoff = Backoff::millis(25, 400);

#[derive(Debug, Clone, Copy, Default)]
struct State {
    term: Term,
    connected_at: Option<Instant>,
}

impl State {
    fn is_live(&self) -> bool {
        self.term.is_live(Instant::now())
    }
}

/// What a boot's actors know of its lease. The [`Keeper`] keeps that true.
#[derive(Debug, Clone, Default)]
pub(crate) struct Lease(Arc<watch::Sender<State>>);

/// Keeps the lease renewed while any clone of it exists.
#[derive(Debug, Clone)]
pub(crate) struct Busy(#[expect(dead_code, reason = "held for its drop")] Arc<Holder>);

#[derive(Debug)]
struct Holder(Lease);

impl Drop for Holder {
    fn drop(&mut self) {
        self.0.0.send_if_modified(|state| {
            state.term.holders -= 1;
            state.term.holders == 0
        });
    }
}

impl Lease {
    /// Starts the lease if the server was idle. Nothing may be claimed or admitted without this.
    pub async fn busy(&self) -> Result<Busy, StorageError> {
        self.0.send_if_modified(|state| {
            state.term.holders += 1;
            state.term.holders == 1
        });
        let busy = Busy(Arc::new(Holder(self.clone())));
        let mut state = self.0.subscribe();
        let decided = state.wait_for(|state| state.is_live() || state.connected_at.is_none());
        match timeout(START_TIMEOUT, decided).await {
            Ok(Ok(state)) if state.is_live() => Ok(busy),
            _ => Err(StorageError::Unavailable("this server cannot renew its lease".into())),
        }
    }

    pub fn is_live(&self) -> bool {
        self.0.borrow().is_live()
    }

    /// When the lock was last taken. `None` while its connection is down.
    pub fn connected_at(&self) -> Option<Instant> {
        self.0.borrow().connected_at
    }

    async fn expired(&self) {
        let mut state = self.0.subscribe();
        loop {
            let until = state.borrow_and_update().term.valid_until;
            tokio::select! {
                biased;
                Some(()) = at(until) => return,
                _ = state.changed() => {}
            }
        }
    }
}

/// `None` at once if there is no instant, which turns its `select!` branch off.
async fn at(instant: Option<Instant>) -> Option<()> {
    sleep_until(instant?).await;
    Some(())
}

/// What the lease tells the registry.
#[derive(Debug)]
pub(crate) enum LeaseEvent {
    Notice(Notice),
    /// The lock was taken again. Any notice may have been missed.
    Reconnected,
    /// The database has this many runs under this server.
    Owns(i64),
}

/// Holds the lock and renews the lease. Call [`join`](Self::join), and then [`keep`](Self::keep).
pub(crate) struct Keeper<F> {
    pub lease: Lease,
    pub store: Store,
    pub server: ServerId,
    pub address: String,
    pub duration: Duration,
    pub tell: F,
}

/// Why renewing over one connection ended.
enum Break {
    Connection,
    MarkedDead,
}

impl<F: Fn(LeaseEvent) + Clone + Send + 'static> Keeper<F> {
    async fn lock(&self) -> Result<LockSession, StorageError> {
        let tell = self.tell.clone();
        let lock = self.store.lock(self.server, move |notice| tell(LeaseEvent::Notice(notice)));
        in_time(lock).await
    }

    /// Takes the lock, and adds this server to those that peers know.
    pub async fn join(&self, ready: bool) -> Result<LockSession, StorageError> {
        let session = self.lock().await?;
        in_time(session.enrol(&self.address, &self.store.keyring.ids(), ready)).await?;
        self.set_connected(true);
        Ok(session)
    }

    /// Ends when the lease is lost, and says how.
    pub async fn keep(self, session: LockSession) -> &'static str {
        tokio::select! {
            biased;
            () = self.lease.expired() => "its lease ran out",
            () = self.stay_locked(session) => "a peer marked it dead",
        }
    }

    async fn stay_locked(&self, mut session: LockSession) {
        let mut in_step = true;
        while let Break::Connection = self.renew_while_busy(&mut session, in_step).await {
            drop(session);
            self.set_connected(false);
            tracing::warn!(server = %self.server, "lost the lock connection to the database");
            let mut backoff = FIRST_BACKOFF;
            session = loop {
                match self.lock().await {
                    Ok(session) => break session,
                    Err(_) => backoff.wait().await,
                }
            };
            in_step = false;
            self.set_connected(true);
            tracing::info!(server = %self.server, "took the lock again");
            (self.tell)(LeaseEvent::Reconnected);
        }
    }

    /// Without `in_step`, the row may say something other than we last told it, or be gone.
    async fn renew_while_busy(&self, session: &mut LockSession, mut in_step: bool) -> Break {
        let mut watched = self.lease.0.subscribe();
        let mut backoff = FIRST_BACKOFF;
        loop {
            let term = watched.borrow_and_update().term;
            if in_step && !term.has_news(self.duration, Instant::now()) {
                tokio::select! {
                    () = session.closed() => return Break::Connection,
                    Some(()) = at(term.renewal_due(self.duration)) => {}
                    _ = watched.changed() => {}
                }
                continue;
            }
            match timeout(STATEMENT_TIMEOUT, self.tell_database(session)).await {
                Ok(Ok(Some(owned))) => {
                    in_step = watched.borrow().term.is_in_step(owned > 0);
                    (self.tell)(LeaseEvent::Owns(owned));
                }
                Ok(Ok(None)) => return Break::MarkedDead,
                Err(_) => return Break::Connection,
                Ok(Err(_)) => in_step = false,
            }
            if !in_step {
                tokio::select! {
                    () = session.closed() => return Break::Connection,
                    () = backoff.wait() => {}
                }
            }
        }
    }

    /// Renews the lease, or lets it go if nothing needs it.
    async fn tell_database(&self, session: &LockSession) -> Result<Option<i64>, StorageError> {
        // In one step with the check, so that nobody starts work on a lease that is being let go.
        if self.lease.0.send_if_modified(|state| state.term.rest()) {
            return session.rest().await;
        }
        let sent = Instant::now();
        let owned = session.renew(&self.address, self.duration).await?;
        self.lease.0.send_if_modified(|state| {
            owned.is_some() && state.term.renewed(sent, self.duration, Instant::now())
        });
        Ok(owned)
    }

    fn set_connected(&self, connected: bool) {
        self.lease.0.send_modify(|state| state.connected_at = connected.then(Instant::now));
    }
}

/// However the keeper ends, nothing more may be done under its lease.
impl<F> Drop for Keeper<F> {
    fn drop(&mut self) {
        self.lease
            .0
            .send_modify(|state| (state.term.valid_until, state.connected_at) = (None, None));
    }
}

async fn in_time<T>(
    work: impl Future<Output = Result<T, StorageError>>,
) -> Result<T, StorageError> {
    timeout(STATEMENT_TIMEOUT, work).await.map_err(|_| StorageError::timed_out())?
}

//! Stands in for `crate::lease`, around the shipped [`Term`].

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use super::Boot;
use crate::backoff::Backoff;
use crate::ownership::Term;
use crate::simulation::SECOND;
use crate::simulation::executor::{Signal, instant, now, sleep, timeout};
use crate::simulation::incident::Incident;
use crate::simulation::postgres::Session;
use crate::simulation::store::{RowLocked, Store};

#[derive(Default)]
pub struct Lease {
    term: Cell<Term>,
    pub connected_at: Cell<Option<Duration>>,
    changed: Signal,
}

impl Lease {
    fn change<T>(&self, change: impl FnOnce(&mut Term) -> T) -> T {
        let mut term = self.term.get();
        let result = change(&mut term);
        self.term.set(term);
        self.changed.raise();
        result
    }

    fn set_connected(&self, connected: bool) {
        self.connected_at.set(connected.then(now));
        self.changed.raise();
    }

    pub fn end(&self) {
        self.change(|term| term.valid_until = None);
        self.set_connected(false);
    }

    /// Ends at `moment`, or sooner if the lease changes.
    async fn watch(&self, moment: Option<Instant>) {
        timeout(moment.map_or(Duration::MAX, |it| it - instant()), self.changed.next()).await;
    }
}

/// Keeps the lease renewed while it exists.
pub struct Busy(Rc<Boot>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.lease.change(|term| term.holders -= 1);
    }
}

/// Why renewing over one connection ended.
#[derive(PartialEq, Eq)]
enum Break {
    Connection,
    MarkedDead,
}

impl Boot {
    pub fn is_live(&self) -> bool {
        self.lease.term.get().is_live(instant())
    }

    pub async fn busy(self: &Rc<Self>) -> Option<Rc<Busy>> {
        self.lease.change(|term| term.holders += 1);
        let busy = Rc::new(Busy(self.clone()));
        let decided = || self.is_live() || self.lease.connected_at.get().is_none();
        timeout(4 * SECOND, self.lease.changed.until(decided)).await?;
        self.is_live().then_some(busy)
    }

    pub(super) async fn enrol(&self) -> Option<Session> {
        let (id, session) = (self.id, Session::lock(&self.server, self.id).await?);
        let ready = !self.server.draining.get();
        let enrol = session.query(move |store| {
            store.enrol(id);
            (!ready).then(|| store.set_unready(id));
        });
        enrol.await?;
        self.lease.set_connected(true);
        Some(session)
    }

    /// Ends when the lease is lost.
    pub(super) async fn keep_lease(self: &Rc<Self>, session: Session) {
        let expired = async {
            let until = || self.lease.term.get().valid_until;
            while until().is_none() || self.is_live() {
                self.lease.watch(until()).await;
            }
        };
        tokio::select! {
            biased;
            () = expired => {}
            () = self.stay_locked(session) => {}
        }
    }

    /// Ends when a peer has marked this server dead.
    async fn stay_locked(self: &Rc<Self>, mut session: Session) {
        let mut in_step = true;
        loop {
            let listen = async {
                while let Some(notice) = session.notices.receive().await {
                    self.on_notice(notice);
                }
            };
            tokio::select! {
                biased;
                () = listen => {}
                ending = self.renew_while_busy(&session, in_step) => if ending == Break::MarkedDead {
                    return;
                },
            }
            drop(session);
            self.lease.set_connected(false);
            let mut backoff = Backoff::millis(25, 400);
            session = loop {
                match Session::lock(&self.server, self.id).await {
                    Some(session) => break session,
                    None => sleep(backoff.pause()).await,
                }
            };
            in_step = false;
            self.lease.set_connected(true);
            self.on_reconnected();
        }
    }

    async fn renew_while_busy(&self, session: &Session, mut in_step: bool) -> Break {
        let (id, world) = (self.id, &self.server.world);
        let duration = world.surroundings.timing.lease;
        let mut backoff = Backoff::millis(25, 400);
        loop {
            let term = self.lease.term.get();
            if in_step && !term.has_news(duration, instant()) {
                self.lease.watch(term.renewal_due(duration)).await;
                continue;
            }
            let (resting, sent) = (self.lease.change(Term::rest), instant());
            let statement = move |store: &mut Store| match resting {
                true => store.rest(id),
                false => Ok(store.renew(id, duration)),
            };
            match session.query(statement).await {
                None => return Break::Connection,
                Some(Ok(None)) => return Break::MarkedDead,
                Some(Ok(Some(owned))) => {
                    if !resting {
                        self.lease.change(|term| term.renewed(sent, duration, instant()));
                    }
                    in_step = self.lease.term.get().is_in_step(owned > 0);
                    world.tally.note_if(!in_step, Incident::RestRefusedToOwner);
                    if owned > self.runs.borrow().len() {
                        self.audit();
                    }
                }
                Some(Err(RowLocked)) => {
                    world.tally.note(Incident::RestDuringClaim);
                    in_step = false;
                }
            }
            if !in_step {
                sleep(backoff.pause()).await;
            }
        }
    }
}

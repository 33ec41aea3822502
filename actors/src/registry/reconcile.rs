//! The one way in which a server finds dead peers and unowned runs. Events start it, and it
//! repeats until a read without locks finds nothing left to do.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use holdover_storage::{Peer, RunId, ServerId, StorageError};
use tokio::time::Instant;

use super::Registry;
use crate::backoff::Backoff;
use crate::boot::Boot;
use crate::hold::{HoldCode, Reason};
use crate::ownership::{LOCKS_SETTLE, Share, Standing, share, standing};

const FIRST_BACKOFF: Backoff = Backoff::millis(10, 1000);

#[derive(Default)]
pub(super) struct Reconciler {
    /// See [`Event::Suspect`](super::Event::Suspect).
    pub suspects: HashSet<ServerId>,
    /// Runs are unowned, and this server was too full to take them.
    pub wants_room: bool,
    /// The next pass is also to look for this server's own runs that have no actor.
    audit: bool,
    running: bool,
    /// Something happened during the pass that is running.
    again: bool,
    /// Peers whose notices came during that pass.
    heard_from: HashSet<ServerId>,
    timer: Option<SpawnHandle>,
    backoff: Option<Backoff>,
    unowned_since: Option<Instant>,
}

impl Reconciler {
    pub fn hear_from(&mut self, peer: ServerId) {
        self.heard_from.extend(self.running.then_some(peer));
    }
}

/// One look at the database, and what follows from it.
struct Pass {
    boot: Arc<Boot>,
    suspects: HashSet<ServerId>,
    /// If this pass audits, the runs whose actors keep failing.
    audit: Option<HashSet<RunId>>,
    unowned_since: Option<Instant>,
}

#[derive(Default)]
struct Findings {
    /// Those that are not marked dead.
    peers: Vec<Peer>,
    /// When to look again, if there is a known time for it.
    wait: Option<Duration>,
    /// Something that should have worked did not.
    stuck: bool,
    unowned_since: Option<Instant>,
    wants_room: bool,
    audit_again: bool,
}

impl Registry {
    pub(super) fn audit(&mut self, ctx: &mut Context<Self>) {
        self.reconciler.audit = true;
        // A pass that fails asks for an audit itself, which must not cut its backoff short.
        if self.reconciler.backoff.is_none() || self.reconciler.running {
            self.reconcile(ctx);
        }
    }

    pub(super) fn reconcile(&mut self, ctx: &mut Context<Self>) {
        let failing = self.failing_runs();
        let state = &mut self.reconciler;
        if std::mem::replace(&mut state.running, true) {
            state.again = true;
            return;
        }
        state.timer.take().map(|timer| ctx.cancel_future(timer));
        let audit = std::mem::take(&mut state.audit);
        let pass = Pass {
            boot: self.boot.clone(),
            suspects: state.suspects.clone(),
            audit: audit.then(|| failing.clone()),
            unowned_since: state.unowned_since,
        };
        state.heard_from.clear();
        ctx.spawn(pass.run().into_actor(self).map(move |findings, registry, ctx| {
            let findings = match findings {
                Ok(findings) => {
                    registry.failures.retain(|run, _| !(audit && failing.contains(run)));
                    registry.update_peers(&findings.peers, ctx);
                    findings
                }
                Err(error) => {
                    if !error.is_transient() {
                        tracing::warn!(%error, "reconciling failed");
                    }
                    registry.reconciler.again = false;
                    let unowned_since = registry.reconciler.unowned_since;
                    Findings {
                        stuck: true,
                        audit_again: audit,
                        unowned_since,
                        ..Findings::default()
                    }
                }
            };
            registry.schedule(&findings, ctx);
        }));
    }

    /// A notice that came during the pass is newer than what the pass read, and stands.
    fn update_peers(&mut self, peers: &[Peer], ctx: &mut Context<Self>) {
        self.reconciler.suspects.retain(|id| peers.iter().any(|peer| peer.id == *id));
        let heard_from = std::mem::take(&mut self.reconciler.heard_from);
        for id in Vec::from_iter(self.peers.keys().copied()) {
            let busy = peers.iter().any(|peer| peer.id == id && peer.lease_left.is_some());
            if !busy && !heard_from.contains(&id) {
                self.unwatch(id, ctx);
            }
        }
        for peer in peers.iter().filter(|peer| !heard_from.contains(&peer.id)) {
            if let Some(lease_left) = peer.lease_left.filter(|left| !left.is_zero()) {
                self.watch(peer.id, peer.address.clone(), lease_left, ctx);
            }
        }
    }

    fn schedule(&mut self, findings: &Findings, ctx: &mut Context<Self>) {
        let state = &mut self.reconciler;
        state.running = false;
        state.audit |= findings.audit_again;
        (state.unowned_since, state.wants_room) = (findings.unowned_since, findings.wants_room);
        state.backoff = findings.stuck.then(|| state.backoff.unwrap_or(FIRST_BACKOFF));
        let pause = state.backoff.as_mut().map(Backoff::pause);
        let again = std::mem::take(&mut state.again).then_some(Duration::ZERO);
        match [again, pause, findings.wait].into_iter().flatten().min() {
            Some(Duration::ZERO) => self.reconcile(ctx),
            wait => state.timer = wait.map(|wait| ctx.run_later(wait, Self::reconcile)),
        }
    }
}

impl Pass {
    async fn run(self) -> Result<Findings, StorageError> {
        let mut findings = Findings::default();
        // Taking the lock again starts another pass.
        let Some(connected_at) = self.boot.lease.connected_at() else {
            return Err(StorageError::Unavailable("the lock connection is down".into()));
        };
        self.mark_dead_peers(connected_at, &mut findings).await?;
        if let Some(failing) = &self.audit {
            self.recover_own(failing).await?;
        }
        if !self.boot.node.is_draining() {
            self.claim_unowned(&mut findings).await?;
        }
        Ok(findings)
    }

    async fn mark_dead_peers(
        &self,
        connected_at: Instant,
        found: &mut Findings,
    ) -> Result<(), StorageError> {
        let store = &self.boot.node.store;
        let unsettled = LOCKS_SETTLE.saturating_sub(connected_at.elapsed());
        for peer in store.peers(self.boot.id).await? {
            match standing(&peer, unsettled.is_zero(), self.suspects.contains(&peer.id)) {
                Standing::Dead if store.mark_dead(peer.id).await? => {
                    self.boot.node.metrics.peers_marked_dead.inc();
                    tracing::info!(server = %self.boot.id, peer = %peer.id, "marked a peer dead");
                    continue;
                }
                Standing::Dead => found.stuck = true,
                // An idle one has left no work, and can wait for whichever pass comes next.
                Standing::Doubtful if peer.lease_left.is_some() => found.wait = Some(unsettled),
                Standing::Doubtful | Standing::Live => {}
            }
            found.peers.push(peer);
        }
        Ok(())
    }

    /// Drives again, or holds, the runs that are this server's and have no actor.
    async fn recover_own(&self, failing: &HashSet<RunId>) -> Result<(), StorageError> {
        let (boot, store) = (&self.boot, &self.boot.node.store);
        let _alone = boot.claiming.write().await;
        if boot.node.is_draining() {
            return store.release_all(boot.id).await;
        }
        let driven = boot.runs_in_hand();
        let failing: Vec<_> = failing.iter().copied().filter(|run| !driven.contains(run)).collect();
        if !failing.is_empty() {
            for head in store.load(boot.id, &failing).await? {
                let message =
                    "The code that drives this run keeps failing. The server's log says why.";
                boot.park(&head, Reason::new(HoldCode::ControllerFailing, message)).await?;
            }
        }
        let busy = boot.lease.busy().await?;
        boot.drive(&busy, store.reclaim(boot.id, &driven)).await.map(drop)
    }

    async fn claim_unowned(&self, found: &mut Findings) -> Result<(), StorageError> {
        let (boot, store) = (&self.boot, &self.boot.node.store);
        let unowned = store.count_unowned().await?.unsigned_abs() as usize;
        if unowned == 0 {
            return Ok(());
        }
        let since = *found.unowned_since.insert(self.unowned_since.unwrap_or_else(Instant::now));
        let Share { runs, wait } = share(unowned, &found.peers, since.elapsed());
        if runs > 0 {
            let Some(claiming) = boot.begin_claiming().await? else {
                found.wants_room = true;
                return Ok(());
            };
            let share = runs.min(boot.room());
            if boot.drive(&claiming.busy, store.claim_some(boot.id, share as i64)).await? == 0 {
                found.stuck = true;
                return Ok(());
            }
        }
        found.wait = Some(found.wait.map_or(wait, |other| other.min(wait)));
        Ok(())
    }
}

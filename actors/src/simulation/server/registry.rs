//! Stands in for `crate::registry`, around the shipped [`standing`] and [`share`].

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use holdover_storage::{Notice, Peer, RunId, ServerId};

use super::Boot;
use crate::backoff::Backoff;
use crate::ownership::{LOCKS_SETTLE, Share, Standing, share, standing};
use crate::run::machine::Input;
use crate::simulation::World;
use crate::simulation::executor::{now, sleep, timeout};
use crate::simulation::store::{Claim, Store};
use crate::simulation::witness::Vitality;

const FIRST_BACKOFF: Backoff = Backoff::millis(10, 1000);

#[derive(Default)]
pub struct Registry {
    /// Another pass is called for.
    wanted: bool,
    /// It is also to look for this server's own runs that have no actor.
    audit: bool,
    suspects: BTreeSet<ServerId>,
    /// The busy peers, and when their leases end.
    watched: BTreeMap<ServerId, Duration>,
    heard_from: BTreeSet<ServerId>,
    to_wake: BTreeSet<RunId>,
}

impl Registry {
    fn watch(&mut self, peer: ServerId, lease: Option<Duration>) {
        match lease {
            Some(lease) => self.watched.insert(peer, now() + lease + Duration::from_millis(10)),
            None => self.watched.remove(&peer),
        };
    }
}

#[derive(Default)]
struct Findings {
    peers: Vec<Peer>,
    wait: Option<Duration>,
    stuck: bool,
    unowned_since: Option<Duration>,
}

impl Boot {
    /// Changes the registry, and wakes its tasks.
    fn tell<T>(&self, change: impl FnOnce(&mut Registry) -> T) -> T {
        self.events.raise();
        change(&mut self.registry.borrow_mut())
    }

    pub(super) fn audit(&self) {
        self.tell(|it| (it.wanted, it.audit) = (true, true));
    }

    pub(super) fn look_again(&self, suspect: Option<ServerId>) {
        self.tell(|it| it.suspects.extend(suspect));
        self.tell(|it| it.wanted = true);
    }

    pub(super) fn wake(&self, runs: Vec<RunId>) {
        self.tell(|it| it.to_wake.extend(runs));
    }

    pub(super) async fn notice_broken_link(self: Rc<Self>, peer: ServerId) {
        let mut backoff = Backoff::millis(5, 5000);
        for _ in 0..8 {
            if !self.registry.borrow().watched.contains_key(&peer) {
                return;
            }
            self.look_again(Some(peer));
            sleep(backoff.pause()).await;
        }
    }

    fn hear_from(&self, peer: ServerId, lease: Option<Duration>) {
        self.tell(|it| it.heard_from.insert(peer));
        self.tell(|it| it.watch(peer, lease.filter(|_| peer != self.id)));
    }

    pub(super) fn on_notice(&self, notice: Notice) {
        match notice {
            Notice::Busy { server, lease_ms, .. } => {
                self.hear_from(server, Some(Duration::from_millis(lease_ms)));
            }
            Notice::Idle { server } => self.hear_from(server, None),
            Notice::Gone { server } => {
                self.hear_from(server, None);
                self.peer_gone.raise();
                self.look_again(None);
            }
            Notice::Unowned => self.look_again(None),
            Notice::Release { run, asker } if asker != self.id => {
                self.handle(run).inspect(|run| run.feed(Input::Release));
            }
            Notice::Wake { run } => self.on_wake(vec![run]),
            Notice::WakeAll => self.on_wake(self.driven()),
            Notice::Release { .. } | Notice::Deliveries | Notice::Revoked { .. } => {}
        }
    }

    fn on_wake(&self, mut runs: Vec<RunId>) {
        self.wakes.update(|count| count + 1);
        runs.retain(|run| self.handle(*run).is_some());
        self.wake(runs);
    }

    pub(super) fn on_reconnected(&self) {
        self.tell(|it| it.suspects.clear());
        self.peer_gone.raise();
        self.on_wake(self.driven());
        self.look_again(None);
    }

    pub(super) async fn deliver_inboxes(self: Rc<Self>) {
        loop {
            self.events.until(|| !self.registry.borrow().to_wake.is_empty()).await;
            let runs = self.tell(|it| take(&mut it.to_wake));
            let actors = Vec::from_iter(runs.iter().map(|run| self.handle(*run)));
            let read = self.server.patiently(move |store, _| {
                Vec::from_iter(runs.into_iter().map(|run| store.inbox(run)))
            });
            for (news, actor) in read.await.into_iter().zip(actors) {
                actor.zip(news).into_iter().for_each(|(actor, news)| actor.mail(news));
            }
        }
    }

    pub(super) async fn reconcile(self: Rc<Self>) {
        let (mut unowned_since, mut backoff) = (None, FIRST_BACKOFF);
        loop {
            let audit = self.tell(|it| {
                it.wanted = false;
                it.heard_from.clear();
                it.watched.retain(|_, deadline| now() < *deadline);
                take(&mut it.audit)
            });
            let found = self.pass(audit, unowned_since).await;
            self.tell(|it| match &found {
                Some(found) => update_peers(it, &found.peers),
                None => (it.wanted, it.audit) = (false, it.audit || audit),
            });
            let found =
                found.unwrap_or(Findings { stuck: true, unowned_since, ..Findings::default() });
            unowned_since = found.unowned_since;
            backoff = if found.stuck { backoff } else { FIRST_BACKOFF };
            let pause = found.stuck.then(|| backoff.pause());
            let due = pause.into_iter().chain(found.wait).min().map(|wait| now() + wait);
            while !self.registry.borrow().wanted {
                let due = self.registry.borrow().watched.values().copied().chain(due).min();
                let wait = due.map_or(Duration::MAX, |due| due.saturating_sub(now()));
                if timeout(wait, self.events.next()).await.is_none() {
                    break;
                }
            }
        }
    }

    async fn pass(
        self: &Rc<Self>,
        audit: bool,
        unowned_since: Option<Duration>,
    ) -> Option<Findings> {
        let (id, server, mut found) = (self.id, &self.server, Findings::default());
        let unsettled = LOCKS_SETTLE.saturating_sub(now() - self.lease.connected_at.get()?);
        let suspects = self.registry.borrow().suspects.clone();
        for peer in server.query(move |store, _| store.peers(id)).await? {
            match standing(&peer, unsettled.is_zero(), suspects.contains(&peer.id)) {
                Standing::Dead if self.mark_dead(peer.id).await? => continue,
                Standing::Dead => found.stuck = true,
                Standing::Doubtful if peer.lease_left.is_some() => found.wait = Some(unsettled),
                Standing::Doubtful | Standing::Live => {}
            }
            found.peers.push(peer);
        }
        if audit {
            self.recover_own().await?;
        }
        if server.draining.get() {
            return Some(found);
        }
        let unowned = server.query(|store, _| store.unowned().len()).await?;
        if unowned == 0 {
            return Some(found);
        }
        let since = *found.unowned_since.insert(unowned_since.unwrap_or_else(now));
        let Share { runs, wait } = share(unowned, &found.peers, now() - since);
        if runs > 0 {
            let (busy, _shared) = self.begin_claiming().await?;
            if self.take(&busy, Claim::AnyUnowned { limit: runs }).await? == 0 {
                return Some(Findings { stuck: true, ..found });
            }
        }
        found.wait = Some(found.wait.map_or(wait, |other| other.min(wait)));
        Some(found)
    }

    async fn mark_dead(&self, peer: ServerId) -> Option<bool> {
        let world = self.server.world.clone();
        let mark = self.server.query(move |store, witness| {
            let vitality = vitality(&world, store, peer);
            store.mark_dead(peer).then(|| witness.marked_dead(peer, vitality)).is_some()
        });
        mark.await
    }

    async fn recover_own(self: &Rc<Self>) -> Option<()> {
        let _alone = self.claiming.write().await;
        if self.server.draining.get() {
            return self.release_all().await;
        }
        let claim = Claim::OwnExcept { driven: self.driven() };
        self.take(&self.busy().await?, claim).await.map(drop)
    }
}

fn vitality(world: &World, store: &Store, server: ServerId) -> Vitality {
    // A jump of Postgres's clock can cut a lease short. Then only the fence keeps runs safe.
    let is_protected = store.locks.contains(&server)
        && !world.postgres.clock_was_set_within(world.surroundings.timing.lease);
    match world.boots().iter().find(|boot| boot.id == server) {
        Some(boot) if boot.is_live() && is_protected => Vitality::Live,
        Some(boot) if boot.scope.is_frozen() => Vitality::Frozen,
        _ => Vitality::Lapsed,
    }
}

/// A notice that came during the pass is newer than what the pass read, and stands.
fn update_peers(registry: &mut Registry, peers: &[Peer]) {
    let heard_from = take(&mut registry.heard_from);
    registry.suspects.retain(|id| peers.iter().any(|peer| peer.id == *id));
    registry.watched.retain(|id, _| heard_from.contains(id));
    for peer in peers.iter().filter(|peer| !heard_from.contains(&peer.id)) {
        registry.watch(peer.id, peer.lease_left.filter(|left| !left.is_zero()));
    }
}

//! A server. These tasks stand in for the actors, step for step, around the shipped decisions.

mod call;
mod connection;
mod lease;
mod registry;
mod run;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use holdover_storage::{CallId, RunId, ServerId};
use jiff::Timestamp;
use tokio::sync::{RwLock, RwLockReadGuard};

use self::lease::{Busy, Lease};
use self::registry::Registry;
use self::run::Run;
use super::executor::{Scope, Signal, between, chance, sleep, timeout, wall};
use super::network::Route;
use super::plan::Plan;
use super::store::Store;
use super::witness::Witness;
use super::{SECOND, World};
use crate::backoff::Backoff;
use crate::run::machine::Input;

/// One process.
pub struct Server {
    pub world: Rc<World>,
    pub process: Rc<Scope>,
    /// By how many milliseconds its time of day is fast.
    pub skew: Cell<i64>,
    pub to_database: Rc<Route>,
    pub to_runners: Rc<Route>,
    /// Everything but the tool calls under way.
    actors: Rc<Scope>,
    draining: Cell<bool>,
    boot: RefCell<Weak<Boot>>,
    attempts_here: RefCell<BTreeMap<CallId, i32>>,
}

/// Everything that lives and dies with one lease.
pub struct Boot {
    pub id: ServerId,
    server: Rc<Server>,
    scope: Rc<Scope>,
    lease: Lease,
    registry: RefCell<Registry>,
    /// Raised when the registry has changed.
    events: Signal,
    runs: RefCell<BTreeMap<RunId, Weak<Run>>>,
    claiming: RwLock<()>,
    wakes: Cell<u64>,
    peer_gone: Signal,
}

impl Server {
    pub fn start(world: &Rc<World>) {
        let process = world.outside.child();
        let (to_database, to_runners, draining, boot, attempts_here) = Default::default();
        let server = Rc::new(Self {
            world: world.clone(),
            actors: process.child(),
            process,
            skew: Cell::new(world.skew()),
            to_database,
            to_runners,
            draining,
            boot,
            attempts_here,
        });
        world.servers.borrow_mut().push(server.clone());
        server.actors.clone().spawn(server.supervise());
    }

    async fn supervise(self: Rc<Self>) {
        let mut backoff = Backoff::millis(25, 1000);
        loop {
            let (lease, registry, events, runs, claiming, wakes, peer_gone) = Default::default();
            let (id, server, scope) = (self.world.new_id(), self.clone(), self.actors.child());
            let boot = Rc::new(Boot {
                id,
                server,
                scope,
                lease,
                registry,
                events,
                runs,
                claiming,
                wakes,
                peer_gone,
            });
            if let Some(session) = boot.enrol().await {
                *self.boot.borrow_mut() = Rc::downgrade(&boot);
                boot.scope.spawn(boot.clone().reconcile());
                boot.scope.spawn(boot.clone().deliver_inboxes());
                boot.keep_lease(session).await;
                self.world.note("lease lost");
            }
            boot.end();
            sleep(backoff.pause()).await;
        }
    }

    pub fn boot(&self) -> Option<Rc<Boot>> {
        self.boot.borrow().upgrade().filter(|boot| !boot.scope.has_ended())
    }

    /// The boot, if it takes requests and Runners.
    pub fn ready(&self) -> Option<Rc<Boot>> {
        self.boot().filter(|_| !self.draining.get())
    }

    fn wall(&self) -> Timestamp {
        wall(self.skew.get())
    }

    pub fn crash(&self) {
        self.boot().inspect(|boot| boot.end());
        self.process.end();
        self.world.servers.borrow_mut().retain(|server| !server.process.has_ended());
    }

    /// The graceful exit.
    pub async fn shut_down(self: Rc<Self>) {
        self.draining.set(true);
        if let Some(boot) = self.boot() {
            let id = boot.id;
            self.query(move |store, _| store.set_unready(id)).await;
            boot.release_runs().await;
        }
        while !self.attempts_here.borrow().is_empty() {
            sleep(SECOND / 4).await;
        }
        let id = self.boot().inspect(|boot| boot.end()).map(|boot| boot.id);
        self.actors.end();
        if let Some(id) = id {
            self.query(move |store, witness| {
                store.leave(id);
                witness.left(id);
            })
            .await;
        }
        self.crash();
    }
}

impl Boot {
    /// Its links to its peers break, which most of them notice.
    fn end(&self) {
        self.scope.end();
        self.lease.end();
        for peer in self.server.world.boots().into_iter().filter(|_| chance(0.8)) {
            peer.scope.clone().spawn(peer.notice_broken_link(self.id));
        }
    }

    fn handle(&self, run: RunId) -> Option<Rc<Run>> {
        self.runs.borrow().get(&run)?.upgrade()
    }

    fn driven(&self) -> Vec<RunId> {
        self.runs.borrow().keys().copied().collect()
    }

    async fn begin_claiming(self: &Rc<Self>) -> Option<(Rc<Busy>, RwLockReadGuard<'_, ()>)> {
        let shared = self.claiming.read().await;
        (!self.server.draining.get()).then_some(())?;
        Some((self.busy().await?, shared))
    }

    /// Ends when the server has answered, whatever it said, or has gone.
    pub async fn admit(self: Rc<Self>, plan: Rc<Plan>) {
        let (id, run, scope) = (self.id, plan.run, self.server.actors.clone());
        let admit = move |store: &mut Store, witness: &mut Witness| {
            (!store.runs.contains_key(&run)).then_some(())?;
            let owned = store.admit(id, run, plan.session, plan.spec.clone())?;
            witness.admitted(&plan, owned.then_some(id));
            Some(owned)
        };
        let request = async move {
            let (busy, _shared) = self.begin_claiming().await?;
            match self.server.query(admit).await.flatten() {
                Some(true) => self.drive(&busy, async { Some(vec![run]) }).await,
                Some(false) => self.take(&busy, move |store| store.claim(id, &[run])).await,
                None => {
                    self.audit();
                    None
                }
            }
        };
        scope.run(request).await;
    }

    async fn claim(self: Rc<Self>, run: RunId) -> Option<usize> {
        let (id, (busy, _shared)) = (self.id, self.begin_claiming().await?);
        self.take(&busy, move |store| store.claim(id, &[run])).await
    }

    /// Drives the runs that the statement `claim` takes, and gives their number.
    async fn take(
        self: &Rc<Self>,
        busy: &Rc<Busy>,
        claim: impl FnOnce(&mut Store) -> Vec<RunId> + 'static,
    ) -> Option<usize> {
        let (id, world) = (self.id, self.server.world.clone());
        let witnessed = self.server.query(move |store, witness| {
            let runs = claim(store);
            for run in &runs {
                witness.claimed(*run, id);
                if let Some(straggler) = world.postgres.stragglers.borrow_mut().remove(run) {
                    straggler(store, witness);
                }
            }
            runs
        });
        self.drive(busy, witnessed).await
    }

    async fn drive(
        self: &Rc<Self>,
        busy: &Rc<Busy>,
        claim: impl Future<Output = Option<Vec<RunId>>>,
    ) -> Option<usize> {
        let driven = async {
            let runs = claim.await?;
            if runs.is_empty() {
                return Some(0);
            }
            let (id, wakes, claimed) = (self.id, self.wakes.get(), runs.clone());
            let load = self.server.query(move |store, _| {
                Vec::from_iter(claimed.into_iter().filter_map(|run| store.load(id, run)))
            });
            load.await?.into_iter().for_each(|loaded| Run::start(self, busy, loaded));
            if self.wakes.get() != wakes {
                self.wake(runs.clone());
            }
            Some(runs.len())
        };
        let driven = driven.await;
        if driven.is_none() {
            self.audit();
        }
        driven
    }

    async fn release_runs(&self) {
        let _alone = self.claiming.write().await;
        let runs = || self.driven().into_iter().filter_map(|run| self.handle(run));
        runs().for_each(|run| run.feed(Input::Release));
        let released = async {
            while runs().next().is_some() {
                sleep(Duration::from_millis(between(1..50) as u64)).await;
            }
        };
        timeout(5 * SECOND, released).await;
        runs().for_each(|run| run.end());
        self.release_all().await;
    }

    async fn release_all(&self) -> Option<()> {
        let id = self.id;
        let release = self.server.query(move |store, witness| {
            store.release_all(id);
            witness.left(id);
        });
        release.await
    }
}

//! A server. These tasks stand in for the actors, around the shipped decisions.

mod call;
mod claim;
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
use tokio::sync::RwLock;

use self::lease::Lease;
use self::registry::Registry;
use self::run::Run;
use super::executor::{Scope, Signal, between, chance, sleep, timeout, wall};
use super::faults::skew;
use super::incident::Incident;
use super::network::Route;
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
    /// The number of each attempt that this process is making.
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
    /// Held shared from a claim until its runs are started.
    claiming: RwLock<()>,
    /// Counted, so that one which falls between a run's load and its start is noticed.
    wakes: Cell<u64>,
    peer_gone: Signal,
}

impl Server {
    pub fn start(world: &Rc<World>) -> Rc<Self> {
        let process = world.outside.child();
        let server = Rc::new(Self {
            world: world.clone(),
            actors: process.child(),
            process,
            skew: Cell::new(skew()),
            to_database: Rc::default(),
            to_runners: Rc::default(),
            draining: Cell::default(),
            boot: RefCell::default(),
            attempts_here: RefCell::default(),
        });
        world.servers.borrow_mut().push(server.clone());
        server.actors.spawn(server.clone().supervise());
        server
    }

    async fn supervise(self: Rc<Self>) {
        let mut backoff = Backoff::millis(25, 1000);
        loop {
            let boot = Rc::new(Boot {
                id: self.world.new_id(),
                server: self.clone(),
                scope: self.actors.child(),
                lease: Lease::default(),
                registry: RefCell::default(),
                events: Signal::default(),
                runs: RefCell::default(),
                claiming: RwLock::default(),
                wakes: Cell::default(),
                peer_gone: Signal::default(),
            });
            if let Some(session) = boot.enrol().await {
                *self.boot.borrow_mut() = Rc::downgrade(&boot);
                boot.scope.spawn(boot.clone().reconcile());
                boot.scope.spawn(boot.clone().deliver_inboxes());
                boot.keep_lease(session).await;
                self.world.tally.note(Incident::LeaseLost);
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

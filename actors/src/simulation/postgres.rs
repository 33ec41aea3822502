//! The way to the store: statements that are late or lose their replies, sessions and notices.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use holdover_storage::{Notice, RunId, ServerId, Verdict};

use super::executor::{now, sleep, timeout, up_to};
use super::incident::Incident;
use super::network::{Pipe, Route};
use super::server::Server;
use super::store::Store;
use super::witness::Witness;
use super::{SECOND, World};
use crate::backoff::Backoff;

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(5);

/// A copy of a commit that is still on its way.
type Straggler = Box<dyn FnOnce(&mut Store, &mut Witness) -> Verdict>;

#[derive(Default)]
pub struct Postgres {
    pub statements: Cell<u64>,
    /// The last commit sent for each run. A copy arrives at the worst time: just after a claim.
    pub stragglers: RefCell<BTreeMap<RunId, Straggler>>,
    down_until: Cell<Duration>,
    /// How far its clock is ahead.
    clock_error: Cell<Duration>,
    clock_set_at: Cell<Option<Duration>>,
    /// Those that hold their locks.
    sessions: RefCell<Vec<(ServerId, Rc<Pipe<Notice>>)>>,
}

impl Postgres {
    /// Its clock jumps, ahead or back.
    pub fn set_clock(&self, error: Duration) {
        self.clock_error.set(error);
        self.clock_set_at.set(Some(now()));
    }

    pub fn clock_was_set_within(&self, time: Duration) -> bool {
        self.clock_set_at.get().is_some_and(|at| now() - at < time)
    }
}

impl World {
    /// Runs one statement at once, and sends its notices.
    pub fn execute<T>(&self, statement: impl FnOnce(&mut Store, &mut Witness) -> T) -> T {
        let mut store = self.store.borrow_mut();
        store.now = now() + self.postgres.clock_error.get();
        let result = statement(&mut store, &mut self.witness.borrow_mut());
        let mut sessions = self.postgres.sessions.borrow_mut();
        let ended = sessions.extract_if(.., |(server, _)| !store.locks.contains(server));
        ended.for_each(|(_, notices)| notices.cut());
        for notice in store.notices.drain(..) {
            trace!("{notice:?}");
            for (_, notices) in sessions.iter() {
                // Postgres loses a notice only with its connection, which is noticed later.
                if self.mishap(Incident::NoticeLost) {
                    notices.silence();
                    let notices = notices.clone();
                    self.outside.spawn(async move {
                        sleep(up_to(10 * SECOND)).await;
                        notices.cut();
                    });
                }
                notices.send(notice.clone(), self.latency());
            }
        }
        result
    }

    pub fn restart_postgres(&self, downtime: Duration) {
        self.postgres.down_until.update(|until| until.max(now() + downtime));
        self.execute(|store, _| store.locks.clear());
    }
}

impl Server {
    /// `None` says nothing of whether the statement has run, or will yet.
    async fn send<T: 'static>(
        &self,
        statement: impl AsyncFnOnce(&World) -> T + 'static,
    ) -> Option<T> {
        let (world, route) = (self.world.clone(), self.to_database.clone());
        world.postgres.statements.update(|count| count + 1);
        let trip = async move {
            sleep(world.latency()).await;
            route.open().await;
            if now() < world.postgres.down_until.get() || world.mishap(Incident::StatementLost) {
                return None;
            }
            let result = statement(&world).await;
            sleep(world.latency()).await;
            route.open().await;
            (!world.mishap(Incident::ReplyLost)).then_some(result)
        };
        timeout(STATEMENT_TIMEOUT, self.world.outside.run(trip)).await??
    }

    pub async fn query<T: 'static>(
        &self,
        statement: impl FnOnce(&mut Store, &mut Witness) -> T + 'static,
    ) -> Option<T> {
        self.send(async |world| world.execute(statement)).await
    }

    /// A claim or an admission. It can stall between taking its locks and its commit, for longer
    /// than its server waits.
    pub async fn lock_and_commit<Locked: 'static, T: 'static>(
        &self,
        lock: impl FnOnce(&mut Store) -> Locked + 'static,
        commit: impl FnOnce(Locked, &mut Store, &mut Witness) -> T + 'static,
    ) -> Option<T> {
        let statement = async |world: &World| {
            let locked = world.execute(|store, _| lock(store));
            if world.frequent_mishap(Incident::ClaimStalled) {
                sleep(up_to(3 * STATEMENT_TIMEOUT)).await;
            }
            world.execute(|store, witness| commit(locked, store, witness))
        };
        self.send(statement).await
    }

    /// Repeats the statement until it is answered.
    pub async fn patiently<T: 'static>(
        &self,
        statement: impl FnOnce(&mut Store, &mut Witness) -> T + Clone + 'static,
    ) -> T {
        let mut backoff = Backoff::millis(20, 500);
        loop {
            match self.query(statement.clone()).await {
                Some(result) => return result,
                None => sleep(backoff.pause()).await,
            }
        }
    }
}

/// A server's end of the connection that holds its lock.
pub struct Session {
    server: Rc<Server>,
    id: ServerId,
    pub notices: Rc<Pipe<Notice>>,
}

fn holds_lock(world: &World, session: &Rc<Pipe<Notice>>) -> bool {
    world.postgres.sessions.borrow().iter().any(|(_, notices)| Rc::ptr_eq(notices, session))
}

impl Session {
    pub async fn lock(server: &Rc<Server>, id: ServerId) -> Option<Self> {
        let notices = Rc::new(Pipe::new(&server.to_database));
        let session = Self { server: server.clone(), id, notices: notices.clone() };
        let lock = async move |world: &World| {
            let locked = !notices.is_closed() && world.execute(|store, _| store.lock(id));
            world.postgres.sessions.borrow_mut().extend(locked.then_some((id, notices)));
            locked
        };
        server.send(lock).await?.then_some(session)
    }

    pub async fn query<T: 'static>(
        &self,
        statement: impl FnOnce(&mut Store) -> T + 'static,
    ) -> Option<T> {
        let session = self.notices.clone();
        let on_session = async move |world: &World| {
            holds_lock(world, &session).then(|| world.execute(|store, _| statement(store)))
        };
        self.server.send(on_session).await?
    }
}

/// Postgres learns of it only when the close gets there.
impl Drop for Session {
    fn drop(&mut self) {
        self.notices.cut();
        let (world, session, id) = (self.server.world.clone(), self.notices.clone(), self.id);
        let route: Rc<Route> = self.server.to_database.clone();
        self.server.world.outside.spawn(async move {
            sleep(world.latency()).await;
            route.open().await;
            if holds_lock(&world, &session) {
                world.execute(|store, _| store.locks.remove(&id));
            }
        });
    }
}

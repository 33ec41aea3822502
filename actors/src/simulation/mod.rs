//! Deterministic simulation. A seed makes a schedule: servers, tasks, runs, people, and a storm of
//! faults. [`witness`] checks the promises throughout, and all runs must settle after the storm.
//!
//! Shipped code decides: the run's machine, the tool plan, the choice of a source, `ownership`, and
//! the Runner's machine with the handshake, the channel and the codec. Everything that carries
//! decisions out is a model: the actors (`server/`), the store, the Runners' machine and the agent.

/// Prints a line of the schedule's story, if `HOLDOVER_TRACE` is set.
macro_rules! trace {
    ($($line:tt)+) => {
        if *$crate::simulation::TRACING {
            println!("{:9.3?} {}", $crate::simulation::executor::now(), format_args!($($line)+));
        }
    };
}

/// The numbers are those of the promises in `docs/architecture.md`.
macro_rules! broken {
    ($number:literal, $($why:tt)+) => {
        panic!("promise {} is broken: {}", $number, format_args!($($why)+))
    };
}

macro_rules! promise {
    ($number:literal, $holds:expr, $($why:tt)+) => {
        if !$holds {
            broken!($number, $($why)+)
        }
    };
}

mod agent;
mod contract;
mod endpoint;
mod executor;
mod faults;
mod network;
mod people;
mod plan;
mod postgres;
mod runner;
mod server;
mod site;
mod store;
mod tests;
mod witness;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::future::join_all;
use holdover_config::Timing;

use self::executor::{Scope, between, chance, now, pick, sleep, some_of, timeout};
use self::plan::{CONFIG, Plan};
use self::server::{Boot, Server};
use self::witness::Witness;
use crate::environment::Host;
use crate::run::machine::Surroundings;

const SECOND: Duration = Duration::from_secs(1);
/// After the storm: for the longest outage, a lease, and the runs themselves.
const TIME_TO_SETTLE: Duration = Duration::from_secs(1200);
/// Far more than any schedule that settles takes.
const MAX_STEPS: u64 = 3_000_000;

static TRACING: LazyLock<bool> = LazyLock::new(|| std::env::var_os("HOLDOVER_TRACE").is_some());

/// How often each fault and each notable situation came about.
type Tally = RefCell<BTreeMap<&'static str, u64>>;

fn count(tally: &Tally, what: &'static str) {
    trace!("{what}");
    *tally.borrow_mut().entry(what).or_default() += 1;
}

struct World {
    here: Arc<Surroundings>,
    /// Faults begin only before this time.
    storm: Duration,
    mishaps_per_message: f64,
    strikes_per_step: f64,
    /// No server starts before this time.
    dark_until: Cell<Duration>,
    /// Whatever outlives any process.
    outside: Rc<Scope>,
    servers: RefCell<Vec<Rc<Server>>>,
    store: RefCell<store::Store>,
    postgres: postgres::Postgres,
    site: RefCell<site::Site>,
    endpoint: RefCell<endpoint::Endpoint>,
    /// The provider's running total for each of its sessions.
    usage: RefCell<BTreeMap<String, u64>>,
    witness: RefCell<Witness>,
    tally: Rc<Tally>,
    last_number: Cell<u64>,
}

/// Plays the schedule of `seed`, and gives a digest of every step and every frame.
fn simulate(seed: u64, tally: &Rc<Tally>) -> u64 {
    /// Tasks and servers refer to the world, and must go even after a panic.
    struct Teardown(Rc<World>);

    impl Drop for Teardown {
        fn drop(&mut self) {
            self.0.outside.end();
            self.0.servers.take();
            executor::reset(0);
        }
    }

    executor::reset(seed);
    let Teardown(world) = &Teardown(Rc::new(World::new(tally)));
    let play = world.outside.child();
    play.spawn(world.clone().play(play.clone()));
    for steps in 0.. {
        assert!(steps < MAX_STEPS, "the schedule does not settle: it spins");
        if play.has_ended() {
            *tally.borrow_mut().entry("steps").or_default() += steps;
            break;
        }
        world.after_step(&executor::step());
    }
    executor::digest()
}

impl World {
    fn new(tally: &Rc<Tally>) -> Self {
        let here = Surroundings {
            host: Host { name: "here".into(), scope: "here".into(), container: false },
            timing: Timing {
                lease: pick(&[9 * SECOND, 9 * SECOND, CONFIG.timing.lease]),
                ..CONFIG.timing
            },
            network: CONFIG.network.clone(),
            public_url: "http://balancer/".parse().unwrap(),
        };
        let mut witness = Witness::default();
        witness.tally = tally.clone();
        let (dark_until, outside, servers, store, postgres) = Default::default();
        let (site, endpoint, usage, last_number) = Default::default();
        Self {
            here: Arc::new(here),
            storm: SECOND * between(2..30) as u32,
            mishaps_per_message: pick(&[0.0, 0.002, 0.01, 0.04]),
            strikes_per_step: pick(&[0.0, 0.001, 0.004, 0.01]),
            witness: witness.into(),
            tally: tally.clone(),
            dark_until,
            outside,
            servers,
            store,
            postgres,
            site,
            endpoint,
            usage,
            last_number,
        }
    }

    async fn play(self: Rc<Self>, scope: Rc<Scope>) {
        (0..between(1..4)).for_each(|_| Server::start(&self));
        self.outside.spawn(self.clone().rage());
        if chance(0.2) {
            self.outside.spawn(self.clone().pause());
        }
        let mut runs = Vec::new();
        for _ in 0..between(1..3) {
            let (session, task) = (self.new_id(), plan::task("task"));
            let plans = (0..between(1..4)).map(|_| Plan::new(&self, session, &task));
            runs.extend(plans.map(|plan| self.outside.run(self.clone().see_through(plan))));
        }
        if timeout(self.storm + TIME_TO_SETTLE, join_all(runs)).await.is_none() {
            let store = self.store.borrow();
            let open = store.runs.iter().filter(|(_, run)| run.head.is_some());
            let open = Vec::from_iter(open.map(|(id, run)| (id, run.status, &run.summary.waiting)));
            panic!("the schedule does not settle: {open:?}");
        }
        sleep(TIME_TO_SETTLE).await;
        assert!(self.site.borrow().living().is_empty(), "the schedule leaves a Runner behind");
        self.witness.borrow().judge();

        let before = self.postgres.statements.get();
        sleep(TIME_TO_SETTLE).await;
        promise!(6, self.postgres.statements.get() == before, "an idle server sends statements");
        scope.end();
    }

    /// Counts an event. It is always true, so that it can end a condition.
    fn note(&self, what: &'static str) -> bool {
        count(&self.tally, what);
        true
    }

    fn mishap(&self, what: &'static str) -> bool {
        now() < self.storm && chance(self.mishaps_per_message) && self.note(what)
    }

    fn latency(&self) -> Duration {
        let delayed = self.mishap("fault: message delayed");
        Duration::from_millis(between(0..4) as u64)
            + if delayed { some_of(8 * SECOND) } else { Duration::ZERO }
    }

    /// By how many milliseconds some machine's clock is wrong.
    fn skew(&self) -> i64 {
        between(-30_000..30_000) / pick(&[1, 1000])
    }

    fn boots(&self) -> Vec<Rc<Boot>> {
        self.servers.borrow().iter().filter_map(|server| server.boot()).collect()
    }

    /// The load balancer, which cannot tell a frozen server from a live one.
    fn balance(&self) -> Option<Rc<Boot>> {
        let ready =
            Vec::from_iter(self.servers.borrow().iter().filter_map(|server| server.ready()));
        (!ready.is_empty()).then(|| pick(&ready))
    }

    fn next_number(&self) -> u64 {
        self.last_number.update(|last| last + 1);
        self.last_number.get()
    }

    fn new_id<Id: FromStr<Err: std::fmt::Debug>>(&self) -> Id {
        format!("{:032}", self.next_number()).parse().unwrap()
    }
}

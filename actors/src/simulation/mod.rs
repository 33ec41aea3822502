//! Deterministic simulation. A seed makes a schedule: servers, tasks, runs, people, and a storm of
//! faults. [`witness`] checks the promises throughout, and all runs must settle after the storm.
//!
//! Shipped code decides: the run's machine, the tool plan, the choice of a source, `ownership`, and
//! the Runner's machine with the handshake, the channel and the codec. Everything that carries
//! decisions out is a model: the actors (`server/`), the store, the environment and the agent.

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
mod endpoint;
mod executor;
mod faults;
mod incident;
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
use holdover_storage::RunId;

use self::executor::{Scope, between, chance, pick, sleep, timeout};
use self::faults::Storm;
use self::incident::{Counts, Tally};
use self::plan::{CONFIG, Plan};
use self::server::{Boot, Server};
use self::witness::Witness;
use crate::environment::Host;
use crate::run::machine::Surroundings;

const SECOND: Duration = Duration::from_secs(1);
/// After the storm: for the longest outage, a lease, and a whole grace for each run of a task.
const TIME_TO_SETTLE: Duration = Duration::from_secs(2400);
/// Far more than any schedule that settles takes.
const MAX_STEPS: u64 = 3_000_000;

static TRACING: LazyLock<bool> = LazyLock::new(|| std::env::var_os("HOLDOVER_TRACE").is_some());

/// Everything in one schedule.
struct World {
    surroundings: Arc<Surroundings>,
    /// The size of every Runner's outbox.
    outbox_bytes: u64,
    storm: Storm,
    /// No server starts before this time.
    outage_ends: Cell<Duration>,
    /// Whatever outlives any process.
    outside: Rc<Scope>,
    plans: RefCell<BTreeMap<RunId, Rc<Plan>>>,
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

/// Plays the schedule of `seed`, and panics if it breaks a promise.
fn simulate(seed: u64) -> Counts {
    play(seed, Storm::random, World::random_runs)
}

/// Plays `story`, and then waits for every run to close and judges them.
fn play<Story: Future<Output = ()> + 'static>(
    seed: u64,
    storm: fn() -> Storm,
    story: impl FnOnce(Rc<World>) -> Story,
) -> Counts {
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
    let Teardown(world) = &Teardown(Rc::new(World::new(storm())));
    let (main, story) = (world.outside.child(), story(world.clone()));
    main.spawn(world.clone().judge_after(story, main.clone()));
    for _ in 0..MAX_STEPS {
        world.after_step(&executor::step());
        if main.has_ended() {
            return world.tally.take();
        }
    }
    panic!("the schedule does not settle: it spins");
}

impl World {
    fn new(storm: Storm) -> Self {
        let surroundings = Surroundings {
            host: Host { name: "here".into(), scope: "here".into(), container: false },
            timing: Timing {
                lease: pick(&[9 * SECOND, 9 * SECOND, CONFIG.timing.lease]),
                ..CONFIG.timing
            },
            network: CONFIG.network.clone(),
            public_url: "http://balancer/".parse().unwrap(),
        };
        let (outbox_bytes, tally) = (pick(&[2000, 16 << 20]), Rc::<Tally>::default());
        Self {
            surroundings: Arc::new(surroundings),
            outbox_bytes,
            storm,
            outage_ends: Cell::default(),
            outside: Rc::default(),
            plans: RefCell::default(),
            servers: RefCell::default(),
            store: RefCell::default(),
            postgres: postgres::Postgres::default(),
            site: RefCell::default(),
            endpoint: RefCell::default(),
            usage: RefCell::default(),
            witness: Witness::new(tally.clone(), outbox_bytes).into(),
            tally,
            last_number: Cell::default(),
        }
    }

    async fn random_runs(self: Rc<Self>) {
        (0..between(1..4)).for_each(|_| _ = Server::start(&self));
        self.outside.spawn(self.clone().strike_at_random_times());
        if chance(0.2) {
            self.outside.spawn(self.clone().pause());
        }
        let mut runs = Vec::new();
        for _ in 0..between(1..3) {
            let (session, task) = (self.new_id(), plan::task("task"));
            let plans = (0..between(1..4)).map(|_| Plan::random(&self, session, &task));
            runs.extend(plans.map(|plan| self.outside.run(self.clone().see_through(plan))));
        }
        join_all(runs).await;
    }

    /// Ends `main`, its own scope, when all is judged.
    async fn judge_after(self: Rc<Self>, story: impl Future<Output = ()>, main: Rc<Scope>) {
        let is_told = timeout(self.storm.ends + TIME_TO_SETTLE, story).await.is_some();
        sleep(TIME_TO_SETTLE).await;
        let open = self.open_runs();
        assert!(is_told && open.is_empty(), "the schedule does not settle: {open:?}");
        assert!(self.site.borrow().living().is_empty(), "the schedule leaves a Runner behind");
        self.witness.borrow().judge();

        let before = self.postgres.statements.get();
        sleep(TIME_TO_SETTLE).await;
        promise!(6, self.postgres.statements.get() == before, "an idle server sends statements");
        main.end();
    }

    fn open_runs(&self) -> Vec<String> {
        let describe = |(id, run): (&RunId, &store::Run)| {
            let (owner, waiting) = (run.head.as_ref()?.owner, &run.summary.waiting);
            Some(format!("{id} is {:?} under {owner:?}, waiting on {waiting:?}", run.status))
        };
        self.store.borrow().runs.iter().filter_map(describe).collect()
    }

    fn plan(&self, run: RunId) -> Rc<Plan> {
        self.plans.borrow()[&run].clone()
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

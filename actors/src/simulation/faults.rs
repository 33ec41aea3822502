//! The storm: what befalls processes, and how often messages meet a mishap where they are sent.

use std::rc::Rc;
use std::time::Duration;

use super::executor::{Scope, between, chance, now, pick, sleep, sleep_until, up_to};
use super::incident::Incident;
use super::server::Server;
use super::witness::Blame;
use super::{SECOND, World};

/// How long runs are promised to survive with no server.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

/// The default is calm.
#[derive(Default)]
pub struct Storm {
    /// Faults begin only before this time.
    pub ends: Duration,
    mishaps_per_message: f64,
    strikes_per_step: f64,
}

impl Storm {
    pub fn random() -> Self {
        Self {
            ends: SECOND * between(2..30) as u32,
            mishaps_per_message: pick(&[0.0, 0.002, 0.01, 0.04]),
            strikes_per_step: pick(&[0.0, 0.001, 0.004, 0.01]),
        }
    }

    pub fn chance(&self, probability: f64) -> bool {
        now() < self.ends && chance(probability)
    }
}

/// By how many milliseconds some machine's clock is wrong.
pub fn skew() -> i64 {
    between(-30_000..30_000) / pick(&[1, 1000])
}

impl World {
    /// Whether `fault` befalls this message.
    pub fn mishap(&self, fault: Incident) -> bool {
        self.tally.note_if(self.storm.chance(self.storm.mishaps_per_message), fault)
    }

    /// The same for claims and tool requests, of which there are few.
    pub fn frequent_mishap(&self, fault: Incident) -> bool {
        self.tally.note_if(self.storm.chance(0.05), fault)
    }

    pub fn latency(&self) -> Duration {
        let delayed = self.mishap(Incident::MessageDelayed);
        Duration::from_millis(between(0..4) as u64)
            + if delayed { up_to(8 * SECOND) } else { Duration::ZERO }
    }

    /// These mostly find a server at rest.
    pub async fn strike_at_random_times(self: Rc<Self>) {
        for _ in 0..between(0..5) {
            sleep(up_to(self.storm.ends / 2)).await;
            let servers = self.servers.borrow().clone();
            if now() < self.storm.ends && !servers.is_empty() {
                self.strike(&pick(&servers));
            }
        }
    }

    /// Faults right after any step of any server's task, which find it in mid-work.
    pub fn after_step(self: &Rc<Self>, scope: &Scope) {
        if self.storm.chance(self.storm.strikes_per_step) {
            let server =
                self.servers.borrow().iter().find(|it| scope.is_within(&it.process)).cloned();
            server.inspect(|server| self.strike(server));
        }
    }

    fn strike(self: &Rc<Self>, server: &Rc<Server>) {
        trace!("a fault strikes {:?}", server.boot().map(|boot| boot.id));
        let long = up_to(2 * self.surroundings.timing.lease);
        let fault = match between(0..41) {
            0..10 => {
                server.crash();
                self.start_server_after(up_to(5 * SECOND));
                Incident::ServerCrashed
            }
            10..16 => {
                server.process.freeze(long);
                Incident::ServerFrozen
            }
            16..20 => {
                server.to_database.partition(long);
                Incident::PartitionFromDatabase
            }
            20..23 => {
                server.to_runners.partition(long);
                Incident::PartitionFromRunners
            }
            23..27 => {
                server.process.spawn(server.clone().shut_down());
                self.start_server_after(up_to(5 * SECOND));
                Incident::ServerDeployed
            }
            27..29 => {
                server.skew.set(skew());
                Incident::ServerClockSet
            }
            29..31 => {
                self.restart_postgres(up_to(10 * SECOND));
                Incident::PostgresRestarted
            }
            31 => {
                self.postgres.set_clock(up_to(120 * SECOND));
                Incident::PostgresClockSet
            }
            32..34 => {
                let Some(boot) = server.boot() else { return };
                self.execute(|store, _| store.locks.remove(&boot.id));
                Incident::LockSessionEnded
            }
            34..36 => {
                self.lose_machine(server);
                Incident::MachineLost
            }
            36 => {
                self.lose_every_server();
                Incident::EveryServerLost
            }
            37 => {
                self.lose_snapshots();
                Incident::SnapshotsLost
            }
            _ => return self.strike_runner(),
        };
        self.tally.note(fault);
    }

    fn start_server_after(self: &Rc<Self>, delay: Duration) {
        let world = self.clone();
        self.outside.spawn(async move {
            sleep(delay).await;
            sleep_until(|| world.outage_ends.get()).await;
            Server::start(&world);
        });
    }

    /// No socket is closed. Postgres finds out by its keepalives, and tells nobody.
    fn lose_machine(self: &Rc<Self>, server: &Rc<Server>) {
        let (silence, lost) = (60 * SECOND + up_to(60 * SECOND), server.clone());
        server.process.freeze(2 * silence);
        self.servers.borrow_mut().retain(|other| !Rc::ptr_eq(other, server));
        self.outside.spawn(async move {
            sleep(silence).await;
            lost.process.end();
        });
        self.start_server_after(up_to(5 * SECOND));
    }

    fn lose_every_server(self: &Rc<Self>) {
        self.outage_ends.update(|ends| ends.max(now() + up_to(LONGEST_OUTAGE)));
        for server in self.servers.take() {
            server.crash();
            self.start_server_after(Duration::ZERO);
        }
    }

    fn lose_snapshots(&self) {
        self.execute(|store, witness| {
            for run in store.runs.values_mut().filter(|run| run.head.is_none()) {
                run.snapshot = None;
                witness.damaged(run.lineage.session);
            }
        });
    }

    fn strike_runner(&self) {
        let living = self.site.borrow().living();
        if living.is_empty() {
            return;
        }
        let runner = pick(&living);
        if chance(0.5) {
            runner.end(self, Blame::Fault);
            self.tally.note(Incident::RunnerCrashed);
        } else {
            runner.scope.freeze(up_to(20 * SECOND));
            self.tally.note(Incident::RunnerFrozen);
        }
    }
}

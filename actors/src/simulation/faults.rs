//! What befalls processes during the storm. Messages meet their mishaps where they are sent.

use std::rc::Rc;
use std::time::Duration;

use super::executor::{Scope, between, chance, now, pick, sleep, sleep_until, some_of};
use super::server::Server;
use super::{SECOND, World};

/// How long runs are promised to survive with no server.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);

impl World {
    /// Faults at random times, which mostly find a server at rest.
    pub async fn rage(self: Rc<Self>) {
        for _ in 0..between(0..5) {
            sleep(some_of(self.storm / 2)).await;
            let servers = self.servers.borrow().clone();
            if now() < self.storm && !servers.is_empty() {
                self.strike(&pick(&servers));
            }
        }
    }

    /// Faults right after any step of any server's task, which find it in mid-work.
    pub fn after_step(self: &Rc<Self>, scope: &Scope) {
        if now() < self.storm && chance(self.strikes_per_step) {
            let server =
                self.servers.borrow().iter().find(|it| scope.is_within(&it.process)).cloned();
            server.inspect(|server| self.strike(server));
        }
    }

    fn strike(self: &Rc<Self>, server: &Rc<Server>) {
        trace!("a fault strikes {:?}", server.boot().map(|boot| boot.id));
        let long = some_of(2 * self.here.timing.lease);
        let fault = match between(0..40) {
            0..10 => {
                server.crash();
                self.replace(some_of(5 * SECOND));
                "fault: crash"
            }
            10..16 => {
                server.process.freeze(long);
                "fault: freeze"
            }
            16..20 => {
                server.to_database.partition(long);
                "fault: partition from the database"
            }
            20..23 => {
                server.to_runners.partition(long);
                "fault: partition from the Runners"
            }
            23..27 => {
                server.process.spawn(server.clone().shut_down());
                self.replace(some_of(5 * SECOND));
                "fault: deploy"
            }
            27..29 => {
                server.skew.set(self.skew());
                "fault: clock set"
            }
            29..31 => {
                self.restart_postgres(some_of(10 * SECOND));
                "fault: Postgres restart"
            }
            31..33 => {
                server
                    .boot()
                    .inspect(|boot| _ = self.execute(|store, _| store.locks.remove(&boot.id)));
                "fault: lock session ended"
            }
            33..35 => self.lose_machine(server),
            35 => self.lose_every_server(),
            36 => self.lose_snapshots(),
            _ => self.strike_runner(),
        };
        self.note(fault);
    }

    fn replace(self: &Rc<Self>, delay: Duration) {
        let world = self.clone();
        self.outside.spawn(async move {
            sleep(delay).await;
            sleep_until(|| world.dark_until.get()).await;
            Server::start(&world);
        });
    }

    /// No socket is closed. Postgres finds out by its keepalives, and tells nobody.
    fn lose_machine(self: &Rc<Self>, server: &Rc<Server>) -> &'static str {
        let (silence, lost) = (60 * SECOND + some_of(60 * SECOND), server.clone());
        server.process.freeze(2 * silence);
        self.servers.borrow_mut().retain(|other| !Rc::ptr_eq(other, server));
        self.outside.spawn(async move {
            sleep(silence).await;
            lost.process.end();
        });
        self.replace(some_of(5 * SECOND));
        "fault: machine lost"
    }

    fn lose_every_server(self: &Rc<Self>) -> &'static str {
        self.dark_until.update(|until| until.max(now() + some_of(LONGEST_OUTAGE)));
        for server in self.servers.take() {
            server.crash();
            self.replace(Duration::ZERO);
        }
        "fault: no server at all"
    }

    fn lose_snapshots(&self) -> &'static str {
        self.execute(|store, witness| {
            for run in store.runs.values_mut().filter(|run| run.head.is_none()) {
                run.snapshot = None;
                witness.damaged(run.lineage.session);
            }
        });
        "fault: snapshots lost"
    }

    fn strike_runner(&self) -> &'static str {
        let living = self.site.borrow().living();
        let victim = (!living.is_empty()).then(|| pick(&living));
        match victim {
            Some(runner) if chance(0.5) => {
                runner.end(self, None);
                "fault: Runner crash"
            }
            Some(runner) => {
                runner.scope.freeze(some_of(20 * SECOND));
                "fault: Runner freeze"
            }
            None => "no Runner to strike",
        }
    }
}

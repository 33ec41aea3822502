//! Deals the faults. Each server has a series of its own, and Postgres has one, so they overlap.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use holdover_storage::dev::Shutdown;
use nix::sys::signal::Signal;
use rand::rngs::StdRng;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::breach::{Breach, Record};
use super::node::{Network, Node};
use super::schedule::{Blow, Fault, Outage};
use crate::report::{Arm, Unit};

/// A server exits if Postgres goes down in the last steps of its start-up.
const START_TRIES: usize = 50;
const START_PAUSE: Duration = Duration::from_millis(300);

pub struct Nemesis<'a> {
    network: &'a Network<'a>,
    record: &'a Record,
    wanted: usize,
    dealt: watch::Sender<usize>,
    tally: RefCell<BTreeMap<String, usize>>,
}

impl<'a> Nemesis<'a> {
    pub fn new(network: &'a Network<'a>, record: &'a Record, wanted: usize) -> Self {
        Self { network, record, wanted, dealt: watch::Sender::new(0), tally: RefCell::default() }
    }

    pub fn dealt(&self) -> usize {
        *self.dealt.borrow()
    }

    pub async fn has_dealt(&self, count: usize) {
        drop(self.dealt.subscribe().wait_for(|dealt| *dealt >= count).await);
    }

    /// Gives the node that is left in this one's place, with all its faults healed.
    pub async fn torment_server(&self, mut node: Node, mut rng: StdRng) -> Result<Node> {
        while self.dealt() < self.wanted {
            let Fault { blow, calm, commits, length } = Fault::draw(&mut rng);
            let commit = timeout(calm, node.uplink.stall_after(commits)).await.ok().flatten();
            if let Some(status) = node.process.exit_status()? {
                let log = node.process.last_log_lines();
                self.record
                    .breach(Breach::ServerFailures, format!("one ended with {status}:\n{log}"));
                self.network.remove(&node);
                node = self.start_node().await?;
            } else if self.deal(&blow.to_string()) {
                let after = commit.map(|commit| format!("after_{commit}"));
                after.iter().for_each(|after| self.count(after));
                let (server, after) = (node.process.address, after.unwrap_or_default());
                self.record.note(format_args!("{blow} of {server} for {length:?} {after}"));
                node = self.strike(node, blow, length).await?;
            }
            node.uplink.wire.resume();
        }
        Ok(node)
    }

    pub async fn torment_postgres(&self, mut rng: StdRng) -> Result<()> {
        loop {
            let Outage { calm, crash } = Outage::draw(&mut rng);
            let (how, name) = if crash {
                (Shutdown::Crash, "postgres_crash")
            } else {
                (Shutdown::Fast, "postgres_restart")
            };
            let _ = timeout(calm, self.has_dealt(self.wanted)).await;
            if !self.deal(name) {
                return Ok(());
            }
            self.record.note(name);
            self.network.cluster.database.restart(how).await?;
            self.record.note("Postgres is back");
        }
    }

    /// The uplink may be stalled, with the reply to a commit in it.
    async fn strike(&self, mut node: Node, blow: Blow, length: Duration) -> Result<Node> {
        let (uplink, door) = (node.uplink.clone(), node.door.clone());
        let (database, sockets) = (&uplink.wire, &door.wire);
        match blow {
            Blow::Sigkill | Blow::PowerLoss => {
                if blow == Blow::PowerLoss {
                    database.stall();
                    sockets.stall();
                }
                node.process.kill()?;
                self.network.remove(&node);
                if blow == Blow::PowerLoss {
                    sleep(length).await;
                }
                database.resume();
                sockets.resume();
                drop(node);
                return self.start_node().await;
            }
            Blow::Sigterm => {
                self.network.remove(&node);
                let (stopped, ()) =
                    tokio::join!(biased; node.process.stop(), async { database.resume() });
                if let Err(error) = stopped {
                    self.record.breach(Breach::ServerFailures, format_args!("{error:#}"));
                }
                return self.start_node().await;
            }
            Blow::Sigstop => {
                node.process.signal(Signal::SIGSTOP)?;
                database.resume();
                sleep(length).await;
                node.process.signal(Signal::SIGCONT)?;
            }
            Blow::DatabaseCut => database.cut(),
            Blow::SocketsCut => sockets.cut(),
            Blow::DatabaseStall | Blow::SocketsStall | Blow::Partition => {
                if blow != Blow::SocketsStall {
                    database.stall();
                }
                if blow != Blow::DatabaseStall {
                    sockets.stall();
                }
                sleep(length).await;
            }
            Blow::LockLoss => {
                uplink.bar_lock(true);
                database.stall();
                sockets.cut();
                sleep(length).await;
                database.resume();
                sleep(length / 2).await;
                uplink.bar_lock(false);
            }
        }
        sockets.resume();
        Ok(node)
    }

    async fn start_node(&self) -> Result<Node> {
        for _ in 1..START_TRIES {
            match self.network.add_node().await {
                Ok(node) => return Ok(node),
                Err(error) => self.record.note(format_args!("{error:#}")),
            }
            sleep(START_PAUSE).await;
        }
        self.network.add_node().await
    }

    /// False once there have been enough.
    fn deal(&self, name: &str) -> bool {
        let due = self.dealt() < self.wanted;
        if due {
            self.dealt.send_modify(|dealt| *dealt += 1);
            self.count(name);
        }
        due
    }

    fn count(&self, name: &str) {
        *self.tally.borrow_mut().entry(name.into()).or_default() += 1;
    }

    pub fn tally(&self) -> Arm {
        let mut arm = Arm::new("faults", "faults");
        arm.metric("all", self.dealt() as f64, Unit::Count);
        for (name, count) in self.tally.borrow().iter() {
            arm.metric(name, *count as f64, Unit::Count);
        }
        arm
    }
}

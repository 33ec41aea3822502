//! Deals the faults, as Jepsen's nemesis does. Each server has a series of its own, and Postgres has
//! one, so they overlap.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use holdover_storage::dev::Shutdown;
use nix::sys::signal::Signal;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::breach::{Breach, Findings};
use super::network::{Network, Node};
use super::schedule::{Fault, FaultKind, Outage};
use crate::report::Arm;

/// A server exits if Postgres goes down in the last steps of its start-up.
const START_TRIES: usize = 50;
const START_PAUSE: Duration = Duration::from_millis(300);

pub struct Nemesis<'a> {
    network: &'a Network<'a>,
    findings: &'a Findings,
    dealt: watch::Sender<usize>,
    tally: RefCell<BTreeMap<String, usize>>,
}

impl<'a> Nemesis<'a> {
    pub fn new(network: &'a Network<'a>, findings: &'a Findings) -> Self {
        Self { network, findings, dealt: watch::Sender::new(0), tally: RefCell::default() }
    }

    pub fn dealt(&self) -> usize {
        *self.dealt.borrow()
    }

    pub async fn has_dealt(&self, count: usize) {
        drop(self.dealt.subscribe().wait_for(|dealt| *dealt >= count).await);
    }

    /// Goes on until there have been `total` faults and all are healed. Gives the nodes there are then.
    pub async fn deal_until(
        &self,
        total: usize,
        nodes: Vec<Node>,
        rng: &mut StdRng,
    ) -> Result<Vec<Node>> {
        let postgres = self.disrupt_postgres(total, StdRng::from_rng(rng));
        let servers =
            nodes.into_iter().map(|node| self.disrupt_server(total, node, StdRng::from_rng(rng)));
        let servers = try_join_all(servers);
        Ok(tokio::try_join!(servers, postgres)?.0)
    }

    pub fn kill_all(&self, nodes: Vec<Node>) -> Result<()> {
        for mut node in nodes {
            self.examine(&mut node)?;
            self.network.remove(&node);
        }
        self.count("blackout");
        self.findings.note("no server is up");
        Ok(())
    }

    /// Records the breaches that show in its process, and says whether that is still running.
    pub fn examine(&self, node: &mut Node) -> Result<bool> {
        let Some(status) = node.process.exit_status()? else {
            self.network.disk.judge_open_files(node.process.pid(), self.findings);
            return Ok(true);
        };
        let log = node.process.last_log_lines();
        self.findings.breach(Breach::ServerFailures, format!("one ended with {status}:\n{log}"));
        Ok(false)
    }

    async fn disrupt_server(&self, total: usize, mut node: Node, mut rng: StdRng) -> Result<Node> {
        while self.dealt() < total {
            let Fault { kind, calm, commits, length } = Fault::draw(&mut rng);
            let commit = timeout(calm, node.database.stall_after(commits)).await.ok().flatten();
            if !self.examine(&mut node)? {
                self.network.remove(&node);
                node = self.start_node().await?;
            } else if self.deal(&kind.to_string(), total) {
                let after = commit.map(|commit| format!("after_{commit}"));
                after.iter().for_each(|after| self.count(after));
                let (server, after) = (node.process.address, after.unwrap_or_default());
                self.findings.note(format_args!("{kind} of {server} for {length:?} {after}"));
                node = self.strike(node, kind, length).await?;
            }
            node.database.wire.resume();
        }
        Ok(node)
    }

    async fn disrupt_postgres(&self, total: usize, mut rng: StdRng) -> Result<()> {
        loop {
            let Outage { calm, how } = Outage::draw(&mut rng);
            let name = match how {
                Shutdown::Crash => "postgres_crash",
                Shutdown::Fast => "postgres_restart",
            };
            let _ = timeout(calm, self.has_dealt(total)).await;
            if !self.deal(name, total) {
                return Ok(());
            }
            self.findings.note(name);
            self.network.cluster.database.restart(how).await?;
            self.findings.note("Postgres is back");
        }
    }

    /// Gives the node that is in this one's place afterwards. The wire to the database may be
    /// stalled, with the reply to a commit in it, and the caller resumes it.
    async fn strike(&self, mut node: Node, kind: FaultKind, length: Duration) -> Result<Node> {
        let (database_relay, socket_relay) = (node.database.clone(), node.sockets.clone());
        let (database, sockets) = (&database_relay.wire, &socket_relay.wire);
        match kind {
            FaultKind::Sigkill | FaultKind::PowerLoss => {
                if kind == FaultKind::PowerLoss {
                    database.stall();
                    sockets.stall();
                }
                node.process.kill()?;
                self.network.remove(&node);
                if kind == FaultKind::PowerLoss {
                    sleep(length).await;
                }
                database.resume();
                sockets.resume();
                drop(node);
                return self.start_node().await;
            }
            FaultKind::Sigterm => {
                self.network.remove(&node);
                // The signal first, and only then the reply that was held back.
                let (stopped, ()) =
                    tokio::join!(biased; node.process.stop(), async { database.resume() });
                if let Err(error) = stopped {
                    self.findings.breach(Breach::ServerFailures, format_args!("{error:#}"));
                }
                return self.start_node().await;
            }
            FaultKind::Sigstop => {
                node.process.signal(Signal::SIGSTOP)?;
                database.resume();
                sleep(length).await;
                node.process.signal(Signal::SIGCONT)?;
            }
            FaultKind::DatabaseCut => database.cut(),
            FaultKind::SocketsCut => sockets.cut(),
            FaultKind::DatabaseStall | FaultKind::SocketsStall | FaultKind::Partition => {
                if kind != FaultKind::SocketsStall {
                    database.stall();
                }
                if kind != FaultKind::DatabaseStall {
                    sockets.stall();
                }
                sleep(length).await;
            }
            FaultKind::LockLoss => {
                database_relay.bar_lock(true);
                database.stall();
                sockets.cut();
                sleep(length).await;
                database.resume();
                sleep(length / 2).await;
                database_relay.bar_lock(false);
            }
        }
        sockets.resume();
        Ok(node)
    }

    pub async fn start_node(&self) -> Result<Node> {
        for _ in 1..START_TRIES {
            match self.network.add_node().await {
                Ok(node) => return Ok(node),
                Err(error) => self.findings.note(format_args!("{error:#}")),
            }
            sleep(START_PAUSE).await;
        }
        self.network.add_node().await
    }

    /// Counts one more fault, unless there have been `total` already.
    fn deal(&self, name: &str, total: usize) -> bool {
        let is_due = self.dealt() < total;
        if is_due {
            self.dealt.send_modify(|dealt| *dealt += 1);
            self.count(name);
        }
        is_due
    }

    fn count(&self, name: &str) {
        *self.tally.borrow_mut().entry(name.into()).or_default() += 1;
    }

    pub fn tally(&self) -> Arm {
        let mut arm = Arm::new("faults", "faults");
        arm.count("all", self.dealt());
        self.tally.borrow().iter().for_each(|(name, count)| arm.count(name, *count));
        arm
    }
}

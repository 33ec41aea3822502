//! Thousands of simulated Runners in this process, each launched by a server in the usual way.
//!
//! What a server starts is a shell. It writes its ticket and flags to a pipe that the fleet reads,
//! and then waits on another, so that servers have a live process to probe and adopt. That pipe
//! closes with the fleet, however this process ends, and the shells exit.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use holdover_protocol::TICKET_VARIABLE;
use holdover_storage::workload::Witness;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::runtime::Runtime;
use tokio::sync::{Mutex, mpsc};
use tokio::time::sleep;

use super::api::{Api, Balancer};
use super::checker::{Anomalies, Reader};
use super::cluster::{Cluster, patiently};
use super::puppet::{self, Puppet};
use crate::database::Database;

/// Warm, so that a finished run's Runner stays and its head can still be checked.
const AGENTS: &str = "[agents.simulated]\nscripted = true\nlifecycle = 'warm'\nidle_timeout = '1h'";

const PARALLEL_REQUESTS: usize = 8;
const AUDIT_EVERY: Duration = Duration::from_millis(50);
/// Time enough for an ACK that does not wait for its commit.
const FREEZE: Duration = Duration::from_millis(250);
/// Descriptors for everything but Runners and their viewers.
const SPARE_FILES: u64 = 500;

/// `$0` is the directory of the pipes. Opening one for both reading and writing never blocks, and
/// a write of this size is atomic.
fn stand_in() -> String {
    format!(
        "exec 3<>\"$0/lifeline\" 4<\"$0/lifeline\" 3>&-; IFS='\t'
         printf '%s\\n' \"${TICKET_VARIABLE}\t$*\" 1<>\"$0/launches\"; read -r _ <&4"
    )
}

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: holdover_runner::Options,
}

/// The Runners have threads of their own, apart from the one that times and checks them.
struct Threads(Option<Runtime>);

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub struct Fleet<'a> {
    _threads: Threads,
    _lifeline: File,
    turns: Mutex<mpsc::UnboundedReceiver<Result<Puppet>>>,
    puppets: RefCell<Vec<Puppet>>,
    witness: Witness,
    premature: Cell<usize>,
    /// The most database connections that all servers together were seen to have.
    pub peak_connections: Cell<i64>,
    pub cluster: Cluster<'a>,
}

impl<'a> Fleet<'a> {
    /// `sockets` is how many Runners and viewers there will be.
    pub async fn new(database: &'a Database, sockets: usize) -> Result<Self> {
        let (_, files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let needed = sockets as u64 + SPARE_FILES;
        ensure!(files >= needed, "this needs {needed} open files, and `ulimit -Hn` is {files}");
        setrlimit(Resource::RLIMIT_NOFILE, files, files)?;

        let mut cluster = Cluster::new(database, AGENTS)?;
        let dir = cluster.dir().to_owned();
        let [lifeline, launches] = ["lifeline", "launches"].map(|name| dir.join(name));
        for path in [&lifeline, &launches] {
            mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        }
        cluster.runner = vec!["/bin/sh".into(), "-c".into(), stand_in().into(), dir.into()];

        let threads = Runtime::new()?;
        let (started, turns) = mpsc::unbounded_channel();
        let launches = {
            let _context = threads.enter();
            pipe::OpenOptions::new().read_write(true).open_receiver(launches)?
        };
        threads.spawn(take_launches(launches, cluster.api.balancer.clone(), started));
        Ok(Self {
            _threads: Threads(Some(threads)),
            _lifeline: File::options().read(true).write(true).open(lifeline)?,
            turns: Mutex::new(turns),
            puppets: RefCell::default(),
            witness: Witness::connect(&database.url, &cluster.schema).await?,
            premature: Cell::new(0),
            peak_connections: Cell::new(0),
            cluster,
        })
    }

    pub fn run_request() -> Value {
        json!({ "agent": "simulated", "prompt": "Do as the simulator says." })
    }

    /// Admits `count` runs through `api`, and waits until their turns are under way.
    pub async fn start_runs(&self, api: &Api, count: usize) -> Result<Vec<Puppet>> {
        let start = async |_| {
            api.start_run(&Self::run_request()).await?;
            self.next_turn().await
        };
        stream::iter(0..count).map(start).buffer_unordered(PARALLEL_REQUESTS).try_collect().await
    }

    /// Waits for the turn of any run that has been admitted.
    pub async fn next_turn(&self) -> Result<Puppet> {
        patiently("a turn to start", async {
            let next = self.turns.lock().await.recv().await;
            let puppet = next.context("the simulated Runners' threads have ended")??;
            self.puppets.borrow_mut().push(puppet.clone());
            puppet.acknowledged("turn.started").await?;
            Ok(puppet)
        })
        .await
    }

    /// Checks ACKs and counts connections for as long as `work` lasts.
    pub async fn audited<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let auditing = async {
            loop {
                self.audit().await?;
                sleep(AUDIT_EVERY).await;
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            failure = auditing => failure,
        }?;
        self.audit().await?;
        Ok(outcome)
    }

    async fn audit(&self) -> Result<()> {
        let unchecked = |puppet: &Puppet| {
            let observed = puppet.observed.borrow();
            (observed.acked > observed.events.audited()).then(|| (puppet.clone(), observed.acked))
        };
        let acks: Vec<_> = self.puppets.borrow().iter().filter_map(unchecked).collect();
        if !acks.is_empty() {
            let runs: Vec<_> = acks.iter().map(|(puppet, _)| puppet.run).collect();
            for ((puppet, acked), stored) in acks.iter().zip(self.witness.committed(&runs).await?) {
                puppet.observed.send_if_modified(|observed| {
                    let early = observed.events.audit(*acked, stored);
                    self.premature.update(|count| count + early);
                    // Nobody waits for this change.
                    false
                });
            }
        }
        let connections = self.cluster.database.observer.connections().await?;
        self.peak_connections.set(self.peak_connections.get().max(connections));
        Ok(())
    }

    /// Ends every turn, and holds each transcript against what its agent said.
    ///
    /// An early ACK could pass an audit if its commit were just behind. So the turns end while
    /// nothing can be committed.
    pub async fn conclude(&self) -> Result<Anomalies> {
        let puppets = self.puppets.borrow().clone();
        self.witness.freeze().await?;
        for puppet in &puppets {
            puppet.end_turn().await?;
        }
        self.audited(sleep(FREEZE).map(Ok)).await?;
        self.witness.thaw().await?;

        let api = &self.cluster.api;
        let check = async |puppet: &Puppet| {
            patiently("a turn to end", puppet.acknowledged("run.terminal")).await?;
            let run = api.get(&format!("/v1/runs/{}", puppet.run)).await?;
            ensure!(run["status"] == "succeeded", "a run did not succeed: {run}");
            let transcript = api.get(&format!("/v1/runs/{}/transcript", puppet.run)).await?;
            let said = puppet.observed.borrow().words;
            let mut reader = Reader::expecting(said);
            let messages = transcript["messages"].as_array().into_iter().flatten();
            for message in messages.filter(|message| message["role"] == "agent") {
                reader.read(message["text"].as_str().unwrap_or_default());
            }
            Ok(reader.anomalies(said))
        };
        let checks = stream::iter(&puppets).map(check).buffer_unordered(PARALLEL_REQUESTS);
        let found: Vec<_> = self.audited(checks.try_collect()).await?;
        Ok(Anomalies { premature: self.premature.get(), ..found.into_iter().sum() })
    }
}

async fn take_launches(
    launches: pipe::Receiver,
    balancer: Balancer,
    turns: mpsc::UnboundedSender<Result<Puppet>>,
) {
    let mut lines = BufReader::new(launches).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let (balancer, turns) = (balancer.clone(), turns.clone());
        tokio::spawn(async move {
            let runner = async {
                // The ticket stands where a program's name would.
                let Flags { options } = Flags::try_parse_from(line.split('\t'))?;
                let ticket = line.split('\t').next().unwrap_or_default().to_owned();
                puppet::run(options, ticket.into(), balancer, turns.clone()).await
            };
            if let Err(error) = runner.await {
                let _ = turns.send(Err(error.context("a simulated Runner failed")));
            }
        });
    }
}

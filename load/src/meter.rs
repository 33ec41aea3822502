//! What a stretch of work costs Postgres and the servers.

use std::time::Duration;

use anyhow::Result;
use holdover_storage::workload::Counters;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::database::Database;
use crate::process::Process;
use crate::report::{Arm, Unit};

/// Out of step with any workload's own rhythm.
const SAMPLE_EVERY: Duration = Duration::from_millis(937);

/// `None` is what could not be measured.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    pub elapsed: Duration,
    pub statements: Option<i64>,
    pub transactions: i64,
    pub wal_bytes: i64,
    /// A CHECKPOINT fell in the stretch, and inflated its WAL.
    pub checkpointed: bool,
    pub postgres_cpu: Option<Duration>,
    pub server_cpu: Duration,
    pub peaks: Peaks,
}

/// The extremes among samples taken about once a second.
#[derive(Debug, Clone, Copy, Default)]
pub struct Peaks {
    pub postgres_memory: Option<u64>,
    /// Of the largest server.
    pub server_memory: Option<u64>,
    /// Of all servers together.
    pub connections: i64,
}

struct Server {
    process: Process,
    first_cpu: Duration,
    last_cpu: Duration,
}

pub struct Meter<'a> {
    database: &'a Database,
    started: Instant,
    counters: Counters,
    postgres_cpu: Option<Duration>,
    servers: Mutex<Vec<Server>>,
    peaks: Mutex<Peaks>,
}

impl<'a> Meter<'a> {
    pub async fn start(database: &'a Database) -> Result<Self> {
        Ok(Self {
            database,
            counters: database.observer.counters().await?,
            postgres_cpu: database.process().and_then(Process::cpu),
            started: Instant::now(),
            servers: Mutex::default(),
            peaks: Mutex::default(),
        })
    }

    /// Counts a server from now on. One that ends keeps its last sample, so take one before a kill.
    pub fn add_server(&self, process: Process) {
        let cpu = process.cpu().unwrap_or_default();
        self.servers.lock().push(Server { process, first_cpu: cpu, last_cpu: cpu });
    }

    /// Takes samples for as long as `work` lasts.
    pub async fn during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let sampling = async {
            loop {
                sleep(SAMPLE_EVERY).await;
                self.sample().await?;
            }
        };
        tokio::select! {
            outcome = work => outcome,
            failure = sampling => failure,
        }
    }

    pub async fn sample(&self) -> Result<()> {
        let mut servers = Vec::new();
        for server in self.servers.lock().iter_mut() {
            server.last_cpu = server.process.cpu().unwrap_or(server.last_cpu);
            servers.push(server.process);
        }
        let postgres = self.database.process();
        // Walking page tables takes milliseconds, which would show as latency on this thread.
        let memory = spawn_blocking(move || {
            (
                postgres.and_then(Process::memory),
                servers.into_iter().flat_map(Process::memory).max(),
            )
        });
        let (postgres_memory, server_memory) = memory.await?;
        let connections = self.database.observer.connections().await?;
        let mut peaks = self.peaks.lock();
        peaks.postgres_memory = peaks.postgres_memory.max(postgres_memory);
        peaks.server_memory = peaks.server_memory.max(server_memory);
        peaks.connections = peaks.connections.max(connections);
        Ok(())
    }

    /// Everything since the start.
    pub async fn usage(&self) -> Result<Usage> {
        let elapsed = self.started.elapsed();
        let postgres_cpu = self.database.process().and_then(Process::cpu);
        self.sample().await?;
        let (before, after) = (self.counters, self.database.observer.counters().await?);
        let server_cpu = |server: &Server| server.last_cpu.saturating_sub(server.first_cpu);
        Ok(Usage {
            elapsed,
            statements: after.statements.zip(before.statements).map(|(to, from)| to - from),
            transactions: after.transactions - before.transactions,
            wal_bytes: after.wal_bytes - before.wal_bytes,
            checkpointed: after.redo_position != before.redo_position,
            postgres_cpu: postgres_cpu.zip(self.postgres_cpu).map(|(a, b)| a.saturating_sub(b)),
            server_cpu: self.servers.lock().iter().map(server_cpu).sum(),
            peaks: *self.peaks.lock(),
        })
    }
}

impl Usage {
    pub fn add_to(&self, arm: &mut Arm) {
        let bytes = |bytes: Option<u64>| bytes.map(|bytes| bytes as f64);
        arm.time("elapsed", self.elapsed);
        arm.metric("statements", self.statements.map(|count| count as f64), Unit::Count);
        arm.metric("write_transactions", self.transactions as f64, Unit::Count);
        arm.metric("wal", self.wal_bytes as f64, Unit::Bytes);
        arm.time("postgres_cpu", self.postgres_cpu);
        arm.metric("postgres_memory", bytes(self.peaks.postgres_memory), Unit::Bytes);
        arm.time("server_cpu", self.server_cpu);
        arm.metric("server_memory", bytes(self.peaks.server_memory), Unit::Bytes);
        arm.metric("connections", self.peaks.connections as f64, Unit::Count);
    }
}

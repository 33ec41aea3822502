//! Scripted runs on real servers, Runners and Postgres, under faults that a seed chooses.
//!
//! No check takes a server's word. The evidence comes from triggers in Postgres, the Runners' files
//! and locks, the tools' own ledger, the relays, and what each script must leave behind.

mod breach;
mod ledger;
mod nemesis;
mod node;
mod operator;
mod relay;
mod runners;
mod schedule;
mod script;
mod trial;
mod uplink;
mod verdict;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::json;
use tempfile::TempDir;

use self::breach::Record;
use self::ledger::Ledger;
use self::trial::Trial;
use super::cluster::Cluster;
use crate::Bench;
use crate::report::Report;

/// Short, so that many faults outlast it.
const LEASE: Duration = Duration::from_secs(4);

#[derive(Debug, Args)]
pub struct Chaos {
    /// Chooses the scripts, and each server's series of faults [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// How many runs there are in all [default: 300, or 6 with --quick]
    #[arg(long, value_parser = value_parser!(u32).range(1..=10_000))]
    runs: Option<u32>,
    /// How many faults there are in all [default: 1000, or 20 with --quick]
    #[arg(long, value_parser = value_parser!(u32).range(0..=100_000))]
    faults: Option<u32>,
    /// How many servers there are
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=5))]
    servers: u32,
    /// Keep the history of faults, and the servers' and Runners' logs, in this directory
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
}

impl Chaos {
    pub async fn run(&self, bench: &Bench) -> Result<Report> {
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let runs = self.runs.unwrap_or(if bench.quick { 6 } else { 300 }) as usize;
        let faults = self.faults.unwrap_or(if bench.quick { 20 } else { 1000 }) as usize;
        let mut report = Report::new("chaos");
        report.setting("seed", seed);
        report.setting("runs", runs);
        report.setting("faults", faults);
        report.setting("servers", self.servers);
        if let Some(dir) = &self.logs {
            fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        }

        let (ledger, record) = (Ledger::start()?, Record::default());
        let workspace = TempDir::with_prefix("holdover-load-")?;
        let mut cluster = Cluster::new(&bench.database, &config(&ledger, workspace.path()))?;
        cluster.runner = runners::command(workspace.path())?;
        // A restarted Postgres would pass for one of the cluster's orphans, and be killed.
        let _postgres = bench.database.stop_on_drop();

        let mut rng = StdRng::seed_from_u64(seed);
        let tasks = script::draw_tasks(&mut rng, runs);
        let trial = Trial {
            progress: &bench.progress,
            cluster: &cluster,
            workspace: workspace.path(),
            ledger: &ledger,
            record: &record,
            tasks: &tasks,
            servers: self.servers,
            faults,
        };
        let outcome = Box::pin(trial.hold(rng, &mut report)).await;
        if let Some(dir) = &self.logs {
            keep_logs(&trial, dir).with_context(|| format!("cannot write in {}", dir.display()))?;
        }
        outcome.with_context(|| format!("with seed {seed}")).map(|()| report)
    }
}

fn config(ledger: &Ledger, workspace: &Path) -> String {
    let ((tools, names), workspace) = (ledger.config(), json!(workspace.to_string_lossy()));
    let agent = |lifecycle| {
        format!(
            "[agents.{lifecycle}]\nscripted = true\nlifecycle = '{lifecycle}'\nidle_timeout = '3s'\n\
             workspace = {workspace}\ntools = {names}\n"
        )
    };
    format!("lease = '{}s'\n{tools}{}{}", LEASE.as_secs(), agent("warm"), agent("per-turn"))
}

fn keep_logs(trial: &Trial<'_>, dir: &Path) -> Result<()> {
    fs::write(dir.join("history.log"), trial.record.history())?;
    for log in trial.logs() {
        let name =
            log.strip_prefix(trial.cluster.dir())?.to_string_lossy().replace(['/', ' '], "-");
        fs::copy(&log, dir.join(name))?;
    }
    Ok(())
}

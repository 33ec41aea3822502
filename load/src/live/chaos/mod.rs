//! Scripted runs on real servers, Runners and Postgres, under faults that a seed chooses.
//!
//! [`script`] says what each run must leave behind, and [`operator`] sees it through while
//! [`nemesis`] deals the faults. What the servers answer is held against evidence from outside
//! them: triggers in Postgres, the Runners' files and locks, the tools' ledger, and the relays.

mod acks;
mod breach;
mod campaign;
mod client;
mod database_relay;
mod disk;
mod intruder;
mod ledger;
mod nemesis;
mod network;
mod operator;
mod relay;
mod runners;
mod schedule;
mod script;
mod statements;
mod tools;
mod traffic;
mod verdict;

use std::fs;
use std::io::{Write, stderr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::json;
use tempfile::TempDir;

use self::breach::Findings;
use self::campaign::Campaign;
use self::disk::ServerDisk;
use self::runners::Runners;
use self::tools::Tools;
use super::cluster::Cluster;
use crate::Bench;
use crate::report::Report;

/// Short, so that many faults outlast it.
const LEASE: Duration = Duration::from_secs(4);
/// How long no server is up, and how long idle servers must stay silent.
const LONGER_THAN_THE_LEASE: Duration = Duration::from_secs(6);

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
    pub(crate) async fn run(&self, bench: &Bench) -> Result<Report> {
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let runs = bench.size(self.runs, 300, 6) as usize;
        let faults = bench.size(self.faults, 1000, 20) as usize;
        let mut report = Report::new("chaos");
        report.setting("seed", seed);
        report.setting("runs", runs);
        report.setting("faults", faults);
        report.setting("servers", self.servers);
        if let Some(dir) = &self.logs {
            fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        }

        let (tools, findings) = (Tools::start()?, Findings::default());
        let workspace = TempDir::with_prefix("holdover-load-")?;
        let mut cluster = Cluster::new(&bench.database, &config(&tools, workspace.path()))?;
        let runners = Runners { traces: workspace.path().into(), disk: cluster.runners_dir() };
        cluster.runner = runners.command()?;
        // A restarted Postgres would pass for one of the cluster's orphans, and be killed.
        let _postgres = bench.database.stop_on_drop();

        let mut rng = StdRng::seed_from_u64(seed);
        let campaign = Campaign {
            progress: &bench.progress,
            cluster: &cluster,
            disk: &ServerDisk::new(cluster.dir(), &runners.disk)?,
            runners: &runners,
            workspace: workspace.path(),
            tools: &tools,
            findings: &findings,
            tasks: &script::draw_tasks(&mut rng, runs),
            servers: self.servers,
            faults,
        };
        let _logs = self.logs.as_deref().map(|dir| LogKeeper { campaign: &campaign, dir });
        let outcome = Box::pin(campaign.run(rng, &mut report)).await;
        outcome.with_context(|| format!("with seed {seed}")).map(|()| report)
    }
}

fn config(tools: &Tools, workspace: &Path) -> String {
    let ((tables, names), workspace) = (tools.config(), json!(workspace.to_string_lossy()));
    let agent = |lifecycle| {
        format!(
            "[agents.{lifecycle}]\nscripted = true\nlifecycle = '{lifecycle}'\nidle_timeout = '3s'\n\
             workspace = {workspace}\ntools = {names}\n"
        )
    };
    format!("lease = '{}s'\n{tables}{}{}", LEASE.as_secs(), agent("warm"), agent("per-turn"))
}

/// Copies the logs when it is dropped, so that a campaign which is interrupted leaves them too.
struct LogKeeper<'a> {
    campaign: &'a Campaign<'a>,
    dir: &'a Path,
}

impl LogKeeper<'_> {
    fn copy(&self) -> Result<()> {
        fs::write(self.dir.join("history.log"), self.campaign.findings.history())?;
        for log in self.campaign.logs() {
            let name = log.strip_prefix(self.campaign.cluster.dir())?.to_string_lossy();
            fs::copy(&log, self.dir.join(name.replace(['/', ' '], "-")))?;
        }
        Ok(())
    }
}

impl Drop for LogKeeper<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.copy() {
            let _ = writeln!(stderr(), "Cannot keep the logs in {}: {error}", self.dir.display());
        }
    }
}

/// Nothing, if `dir` does not exist yet.
fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn files(dir: &Path, extension: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    entries(dir).filter(move |path| path.extension().is_some_and(|it| it == extension))
}

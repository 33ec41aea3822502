//! The load simulator behind `holdover load`.
//!
//! A scenario is a variant of [`Scenario`]. It gets a [`Bench`] and fills in a [`Report`]; starting
//! and cleaning up the database, comparing with an earlier report and all output are done here.

mod database;
mod latency;
mod live;
mod meter;
pub mod orphans;
mod process;
mod progress;
mod report;
pub mod server;
mod workload;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use tokio_util::sync::CancellationToken;

use database::Database;
pub use live::app_server;
use progress::Progress;
pub use report::Report;
use workload::Mode;

#[derive(Debug, Args)]
pub struct Load {
    #[command(subcommand)]
    scenario: Scenario,
    /// Use this Postgres, in a scratch schema that is dropped afterwards [default: a private one]
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = "HOLDOVER_LOAD_DATABASE_URL", hide_env_values = true)]
    database_url: Option<String>,
    /// Shorten the run to at most 45 s
    #[arg(long, global = true)]
    quick: bool,
    /// Print the report as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Write the report, with plots, as one HTML page
    #[arg(long, global = true, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Fail if a cost is over 10% above that in this report, saved from --json
    #[arg(long, global = true, value_name = "FILE")]
    against: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
enum Scenario {
    /// Commit each run's controls at an even pace, beside reads and writes
    Steady(workload::Options),
    /// Commit every run's control at the same moment, wave after wave
    Burst(workload::Options),
    /// Run both against a baseline that commits as Paperclip does
    Compare(workload::Options),
    /// Kill the server that has every run, and time its peer's takeover
    Failover(live::Failover),
    /// Replace servers one by one, while agents speak and clients call
    Deploy(live::Deploy),
    /// Stream text through one server, and time the built-in Runner
    Stream(live::Stream),
    /// Time every route and command beside a short history and a long one
    History(live::History),
    /// Time turns alone, and beside viewers, Runners and tools that stall or flood
    Neighbours(live::Neighbours),
    /// Check every promise while servers, connections and Postgres fail
    Chaos(live::Chaos),
}

impl Scenario {
    async fn run(&self, bench: &Bench) -> Result<Report> {
        match self {
            Self::Steady(options) => workload::single(bench, options, Mode::Steady).await,
            Self::Burst(options) => workload::single(bench, options, Mode::Burst).await,
            Self::Compare(options) => workload::compare(bench, options).await,
            Self::Failover(scenario) => scenario.run(bench).await,
            Self::Deploy(scenario) => scenario.run(bench).await,
            Self::Stream(scenario) => scenario.run(bench).await,
            Self::History(scenario) => scenario.run(bench).await,
            Self::Neighbours(scenario) => scenario.run(bench).await,
            Self::Chaos(scenario) => Box::pin(scenario.run(bench)).await,
        }
    }
}

/// What every scenario works with.
pub(crate) struct Bench {
    pub database: Database,
    pub progress: Progress,
    /// The whole command must end within 45 s.
    pub quick: bool,
}

impl Bench {
    /// The size that was given, or else the default for a full or a quick run.
    pub fn size<T>(&self, given: Option<T>, full: T, quick: T) -> T {
        given.unwrap_or(if self.quick { quick } else { full })
    }
}

impl Load {
    /// Must run in an actix system. Gives `None` if `stop` ended it early. Either way, nothing is
    /// left in the database.
    pub async fn run(&self, stop: &CancellationToken) -> Result<Option<Report>> {
        ensure!(
            self.database_url.is_none() || !matches!(self.scenario, Scenario::Chaos(_)),
            "chaos crashes its Postgres, so it uses only a private one: leave out \
             --database-url and HOLDOVER_LOAD_DATABASE_URL"
        );
        // A bad path should not come to light only after minutes of load.
        let earlier = self.against.as_deref().map(Report::read).transpose()?;
        let cannot_write = |path: &PathBuf| format!("cannot write {}", path.display());
        if let Some(path) = &self.html {
            let opened = fs::File::options().create(true).append(true).open(path);
            opened.with_context(|| cannot_write(path))?;
        }

        let progress = Progress::default();
        progress.step("Starting Postgres");
        let start = Box::pin(Database::start(self.database_url.as_deref()));
        let Some(database) = stop.run_until_cancelled(start).await else { return Ok(None) };
        let bench = Bench { database: database?, progress, quick: self.quick };
        // Boxed here and below, because a debug build keeps many copies of a future on its stack.
        let outcome = stop.run_until_cancelled(Box::pin(self.scenario.run(&bench))).await;
        bench.progress.step("Cleaning up");
        let host = bench.database.host.clone();
        let closed = Box::pin(bench.database.close()).await;
        let report = outcome.transpose()?;
        closed?;

        let Some(mut report) = report else { return Ok(None) };
        report.host = host;
        if let Some(earlier) = &earlier {
            report.compare_with(earlier);
        }
        report.conclude();
        if let Some(path) = &self.html {
            fs::write(path, report.html()).with_context(|| cannot_write(path))?;
        }
        Ok(Some(report))
    }
}

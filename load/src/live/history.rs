//! Every route and command, timed beside a short history and a long one.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use holdover_actors::run::result::Outcome;
use holdover_actors::run::source::Snapshot;
use holdover_storage::workload::{PastRun, Witness};
use holdover_storage::{RunId, RunKey, Slot, Status, Store, StoreOptions, Summary};
use serde_json::json;

use super::api::Api;
use super::cluster::{Cluster, patiently};
use super::tool::{TEXT_BYTES, Tool};
use super::tour::{AGENT, Stopwatch, Tour, returns_whole_text};
use super::viewer::Viewer;
use crate::Bench;
use crate::report::{Arm, Bound, Gate, Report, Unit};
use crate::workload::records::{conversation, kept_request, prompt_entry};

/// Company, agent and status. Each value is common, and most combinations of them match nothing,
/// which is the worst case for a filter.
const PAST: [(&str, &str, Status); 2] =
    [("north", "writer", Status::Succeeded), ("south", "reader", Status::Failed)];

/// A time may be this many times its short counterpart, and this much more, for noise. A scan of
/// the long history takes hundreds of milliseconds.
const MAX_GROWTH: f64 = 2.0;
const NOISE_MS: f64 = 2.0;
const SHORT_TRANSCRIPT_BYTES: usize = 10_000;
const SEEDS_PER_STEP: usize = 10_000;

#[derive(Debug, Args)]
pub struct History {
    /// Past runs in the short history
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(2..))]
    short: u32,
    /// Past runs in the long history [default: 1000000, or 50000 with --quick]
    #[arg(long, value_parser = value_parser!(u32).range(2..=100_000_000))]
    long: Option<u32>,
    /// Megabytes in the long transcript [default: 100, or 5 with --quick]
    #[arg(long, value_parser = value_parser!(u32).range(1..=300))]
    transcript_mb: Option<u32>,
    /// How often each is timed; the median counts [default: 9, or 3 with --quick]
    #[arg(long, value_parser = value_parser!(u32).range(1..=100))]
    repeats: Option<u32>,
}

impl History {
    pub(crate) async fn run(&self, bench: &Bench) -> Result<Report> {
        let (short, long) =
            (self.short as usize, bench.size(self.long, 1_000_000, 50_000) as usize);
        let megabytes = bench.size(self.transcript_mb, 100, 5) as usize;
        let repeats = bench.size(self.repeats, 9, 3);
        ensure!(short < long, "--long ({long}) must be more than --short ({short})");
        let mut report = Report::new("history");
        report.setting("short", short);
        report.setting("long", long);
        report.setting("transcript_mb", megabytes);
        report.setting("repeats", repeats);

        let tool = Tool::start()?;
        let agent = format!("[agents.{AGENT}]\nscripted = true\ntools = {}", Tool::NAMES);
        let cluster = Cluster::new(&bench.database, &(tool.config() + &agent))?;
        let options = StoreOptions { schema: cluster.schema.clone(), ..StoreOptions::default() };
        let store = bench.database.open(options).await?;
        let witness = Witness::connect(&bench.database.url, &cluster.schema).await?;

        let mut watches = Vec::new();
        for (from, to) in [(0, short), (short, long)] {
            seed(bench, &store, from, to).await?;
            witness.analyze().await?;
            bench.progress.step(format!("Timing everything beside {to} past runs"));
            let mut watch = Stopwatch::default();
            for _ in 0..repeats {
                watch.time("start-up", cluster.start_server()).await?.stop().await?;
            }
            let server = cluster.start_server().await?;
            let mut tour = Tour::new(&cluster.api, &server, watch);
            for _ in 0..repeats {
                tour.everything().await?;
            }
            watches.push((format!("{to} runs"), tour.watch));
            server.stop().await?;
        }
        compare("past runs", &watches, &mut report);

        let server = cluster.start_server().await?;
        let mut watches = Vec::new();
        for bytes in [SHORT_TRANSCRIPT_BYTES, megabytes * 1_000_000] {
            let size = Unit::Bytes.show(Some(bytes as f64));
            bench.progress.step(format!("Timing everything beside a transcript of {size}"));
            let mut tour = Tour::new(&cluster.api, &server, Stopwatch::default());
            let (run, end) = make_transcript(&cluster.api.of(&server), bytes).await?;
            for _ in 0..repeats {
                tour.finished_run(run, &end).await?;
            }
            tour.whole_text(run, bytes).await?;
            watches.push((size, tour.watch));
        }
        compare("transcript", &watches, &mut report);
        server.stop().await?;
        Ok(report)
    }
}

async fn seed(bench: &Bench, store: &Store, mut seeded: usize, total: usize) -> Result<()> {
    while seeded < total {
        bench.progress.step(format!("Writing past runs: {seeded} of {total}"));
        let count = SEEDS_PER_STEP.min(total - seeded);
        let half = async |(company, agent, status), count| {
            let past = |_, run, session, key: &RunKey| {
                let log = prompt_entry("An earlier prompt.".into());
                let end = log[0].end();
                let snapshot = Snapshot { conversation: conversation(session), handoff: None };
                PastRun {
                    status,
                    summary: Summary::default(),
                    request: key.seal(Slot::Request, &kept_request(run)),
                    outcome: key.seal(Slot::Outcome, &Outcome::default()),
                    log: (end, key.seal(Slot::Log(end), &log)),
                    snapshot: snapshot.seal(key, run, session),
                }
            };
            store.seed_history((company, agent, "past"), count, past).await
        };
        tokio::try_join!(half(PAST[0], count / 2), half(PAST[1], count - count / 2))?;
        seeded += count;
    }
    Ok(())
}

/// Has a real Runner make a transcript of about `bytes`. Gives its run and its last event's id.
async fn make_transcript(api: &Api, bytes: usize) -> Result<(RunId, String)> {
    let prompt = format!("tool text{}", ";echo".repeat(bytes / TEXT_BYTES - 1));
    let run = api.start_run(&json!({ "agent": AGENT, "prompt": prompt })).await?;
    let path = format!("/v1/runs/{run}");
    patiently("a long run", async {
        while api.get(&path).await?["finished_at"].is_null() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    })
    .await?;
    let mut viewer = Viewer::open(api, run, 0).await?;
    let ended = viewer.until("end").await?;
    ensure!(ended["status"] == "succeeded", "a long run did not succeed: {ended}");
    Ok((run, viewer.events.last_id))
}

/// An arm for each size, and one gate over all that should not grow.
fn compare(group: &str, watches: &[(String, Stopwatch)], report: &mut Report) {
    let [(_, short), (_, long)] = watches else { return };
    let mut grown = 0;
    for ((what, before), (_, after)) in short.medians().zip(long.medians()) {
        if !returns_whole_text(what) && after > before * MAX_GROWTH + NOISE_MS {
            grown += 1;
            report.notes.push(format!("{what} grew with {group}: {before} to {after} ms."));
        }
    }
    let name = format!("{group}: routes and commands that grew");
    report.gates.push(Gate::new(name, f64::from(grown), Bound::Exactly, 0.0, Unit::Count));
    for (size, watch) in watches {
        let mut arm = Arm::new(group, size);
        watch.medians().for_each(|(what, median)| _ = arm.metric(what, median, Unit::Ms));
        report.arms.push(arm);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_grows_fails_unless_its_reply_grows_too() {
        let passes = |what: &str, long_ms| {
            let watches = [1, long_ms].map(|ms| {
                let mut watch = Stopwatch::default();
                watch.record(what, Duration::from_millis(ms));
                (String::new(), watch)
            });
            let mut report = Report::new("history");
            compare("past runs", &watches, &mut report);
            report.gates[0].passed == Some(true)
        };
        assert!(passes("GET /v1/runs", 4) && !passes("GET /v1/runs", 5));
        assert!(passes("holdover logs (all the text)", 5000));
    }
}

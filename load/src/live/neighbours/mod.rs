//! Times ordinary turns alone, and then beside viewers, Runners or tools that stall or flood.

mod nuisance;

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::nuisance::{BadTools, Nuisance};
use super::api::Api;
use super::cluster::{Cluster, patiently};
use super::tool::Tool;
use super::viewer::Viewer;
use crate::Bench;
use crate::latency::Timings;
use crate::meter::Meter;
use crate::process::Process;
use crate::report::{Arm, Bound, Gate, Report, Unit};

/// Enough that each of a small server's threads has one.
const BYSTANDERS: usize = 4;
const WORDS: usize = 20;
/// Between a bystander's turns, so that they do not fill the machine themselves.
const REST: Duration = Duration::from_millis(100);
/// A stall should cost nothing, and this is room for noise.
const MAX_SLOWDOWN_BY_A_STALL: f64 = 1.5;
/// A flood is real work, and takes its share of the cores and the disk.
const MAX_SLOWDOWN_BY_A_FLOOD: f64 = 3.0;

#[derive(Debug, Args)]
pub struct Neighbours {
    /// Try only these [default: all]
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    only: Vec<Nuisance>,
    /// How many stall at once, and how many requests the flooding viewer keeps open
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u16).range(1..=200))]
    crowd: u16,
    /// For how many seconds turns are timed, alone and beside each [default: 10, or 2 with --quick]
    #[arg(long, value_parser = value_parser!(u64).range(1..=60))]
    seconds: Option<u64>,
}

impl Neighbours {
    pub(crate) async fn run(&self, bench: &Bench) -> Result<Report> {
        let length = Duration::from_secs(bench.size(self.seconds, 10, 2));
        let chosen = if self.only.is_empty() { Nuisance::value_variants() } else { &self.only };
        let mut report = Report::new("neighbours");
        report.setting("kinds", Vec::from_iter(chosen.iter().map(Nuisance::to_string)).join(", "));
        report.setting("crowd", self.crowd);
        report.setting("seconds", length.as_secs());
        for nuisance in chosen {
            Box::pin(self.beside(*nuisance, length, bench, &mut report)).await?;
        }
        Ok(report)
    }

    /// Each gets a new server and schema, so that none pays for what an earlier one left.
    async fn beside(
        &self,
        nuisance: Nuisance,
        length: Duration,
        bench: &Bench,
        report: &mut Report,
    ) -> Result<()> {
        let (tool, bad_tools) = (Tool::start()?, BadTools::start()?);
        let bystander =
            "[agents.bystander]\nscripted = true\nlifecycle = 'warm'\ntools = ['noop']\n";
        let cluster =
            Cluster::new(&bench.database, &(tool.config() + &bad_tools.config() + bystander))?;
        let (server, api) = (cluster.add_server().await?, &cluster.api);
        // The first turns launch the Runners.
        try_join_all((0..BYSTANDERS).map(|bystander| take_turn(api, bystander))).await?;

        bench.progress.timed("Timing turns alone", length);
        let alone = time_turns(api, length).await?.summary();
        bench.progress.step(format!("Starting the {nuisance}"));
        let neighbour = nuisance.start(api, self.crowd.into()).await?;
        let process = Process::alone(server.pid());
        if !nuisance.floods() {
            // A party has stalled only once the server has filled its socket.
            patiently("the server to go idle", until_idle(process)).await?;
        }
        bench.progress.timed(format!("Timing turns beside the {nuisance}"), length);
        let meter = Meter::start(&bench.database).await?;
        meter.add_server(process);
        let beside = meter.during(time_turns(api, length)).await?.plotted();
        let usage = meter.usage().await?;

        let mut arm = Arm::new("neighbours", &nuisance.to_string());
        arm.metric("slowdown", beside.p50_ms / alone.p50_ms, Unit::Ratio);
        arm.latency("turn_alone", alone);
        arm.latency("turn_beside", beside);
        usage.add_to(&mut arm);
        let limit =
            if nuisance.floods() { MAX_SLOWDOWN_BY_A_FLOOD } else { MAX_SLOWDOWN_BY_A_STALL };
        report.gates.push(arm.gate("slowdown", Bound::AtMost, limit));
        let lasted = neighbour.has_lasted(api).await?;
        report.gates.push(Gate::check(format!("{}: it lasted", arm.title()), lasted));
        report.arms.push(arm);
        Ok(())
    }
}

async fn until_idle(server: Process) -> Result<()> {
    const SAMPLE: Duration = Duration::from_millis(250);
    let cpu = || server.cpu().context("the server has exited");
    loop {
        let before = cpu()?;
        sleep(SAMPLE).await;
        if cpu()?.saturating_sub(before) < SAMPLE / 10 {
            return Ok(());
        }
    }
}

async fn time_turns(api: &Api, length: Duration) -> Result<Timings> {
    let (began, turns) = (Instant::now(), RefCell::new(Timings::default()));
    let take_turns = async |bystander: usize| {
        sleep(REST.mul_f64(bystander as f64 / BYSTANDERS as f64)).await;
        while began.elapsed() < length {
            let asked = Instant::now();
            take_turn(api, bystander).await?;
            turns.borrow_mut().record(asked - began, asked.elapsed());
            sleep(REST).await;
        }
        anyhow::Ok(())
    };
    try_join_all((0..BYSTANDERS).map(take_turns)).await?;
    Ok(turns.into_inner())
}

/// Passes through every part of a server: admission, commits, a tool call, text and a viewer.
async fn take_turn(api: &Api, bystander: usize) -> Result<()> {
    let (task, prompt) =
        (format!("bystander-{bystander}"), format!("say {WORDS}; tool noop; finish"));
    let run =
        api.start_run(&json!({ "agent": "bystander", "task": task, "prompt": prompt })).await?;
    let mut viewer = Viewer::open(api, run, WORDS).await?;
    let ended = viewer.until("end").await?;
    let is_whole = ended["status"] == "succeeded" && viewer.reader.reached() == WORDS;
    ensure!(is_whole, "a bystander's turn went wrong: {ended}");
    Ok(())
}

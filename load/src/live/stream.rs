//! Text from agents through one server to viewers.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use futures::FutureExt;
use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::chatter::Chatter;
use super::checker::Anomalies;
use super::fleet::Fleet;
use super::puppet::Puppet;
use super::race::{Race, race};
use super::viewer::Viewer;
use crate::Bench;
use crate::latency::Timings;
use crate::meter::{Meter, Usage};
use crate::process::Process;
use crate::report::{Arm, Bound, Report, Unit};

const MIN_DELTAS_PER_CORE: f64 = 100_000.0;
const FLOODING_RUNS: usize = 8;
const WORD_EVERY: Duration = Duration::from_millis(20);

#[derive(Debug, Args)]
pub struct Stream {
    /// How many deltas the flood has [default: 2000000, or 400000 with --quick]
    #[arg(long, value_parser = value_parser!(u32).range(8..=50_000_000))]
    deltas: Option<u32>,
    /// How many runs speak at 50 deltas a second, each to a viewer
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=5000))]
    runs: u32,
    /// For how many seconds they speak [default: 10, or 3 with --quick]
    #[arg(long, value_parser = value_parser!(u64).range(1..=600))]
    seconds: Option<u64>,
    #[command(flatten)]
    race: Race,
}

impl Stream {
    pub(crate) async fn run(&self, bench: &Bench) -> Result<Report> {
        let deltas = bench.size(self.deltas, 2_000_000, 400_000);
        let length = Duration::from_secs(bench.size(self.seconds, 10, 3));
        let mut report = Report::new("stream");
        report.setting("deltas", deltas);
        report.setting("runs", self.runs);
        report.setting("seconds", length.as_secs());
        let race_plan = self.race.plan(bench, &mut report)?;
        flood(bench, deltas as usize / FLOODING_RUNS, &mut report).await?;
        self.paced(bench, length, &mut report).await?;
        race(bench, &race_plan, &mut report).await?;
        Ok(report)
    }

    async fn paced(&self, bench: &Bench, length: Duration, report: &mut Report) -> Result<()> {
        let runs = self.runs as usize;
        bench.progress.step(format!("Starting {runs} runs"));
        let fleet = Fleet::new(&bench.database, 2 * runs).await?;
        let server = fleet.cluster.add_server().await?;
        let puppets = fleet.start_runs(&fleet.cluster.api, runs).await?;
        let viewers = Chatter::viewers(&fleet.cluster.api, &puppets, 1).await?;

        bench.progress.timed("Streaming at a model's pace", length);
        let meter = Meter::start(&bench.database).await?;
        meter.add_server(Process::alone(server.pid()));
        let chatter = Chatter::begin(&puppets, WORD_EVERY);
        let talk = chatter.during(viewers, sleep(length).map(Ok));
        let anomalies = fleet.audited(talk).await?;
        let mut arm = arm("paced", chatter.words_said(), &meter.usage().await?);
        arm.latency("agent_to_viewer", chatter.delays.borrow().plotted());
        let anomalies = anomalies + fleet.conclude().await?;
        report.gates.extend(anomalies.judge(&mut arm));
        report.arms.push(arm);
        Ok(())
    }
}

/// A few agents speak as fast as their Runners let them.
async fn flood(bench: &Bench, words: usize, report: &mut Report) -> Result<()> {
    bench.progress.step("Flooding one server with text");
    let fleet = Fleet::new(&bench.database, 2 * FLOODING_RUNS).await?;
    let (server, api) = (fleet.cluster.add_server().await?, &fleet.cluster.api);
    let puppets = fleet.start_runs(api, FLOODING_RUNS).await?;
    let viewers = try_join_all(puppets.iter().map(|it| Viewer::open(api, it.run, words))).await?;

    let meter = Meter::start(&bench.database).await?;
    meter.add_server(Process::alone(server.pid()));
    let (began, gaps) = (Instant::now(), RefCell::new(Timings::default()));
    let view = async |mut viewer: Viewer| {
        while viewer.reader.reached() < words {
            let since = Instant::now();
            viewer.until("text").await?;
            gaps.borrow_mut().record(began.elapsed(), since.elapsed());
        }
        anyhow::Ok(viewer.reader.anomalies(words))
    };
    let speaking = try_join_all(puppets.iter().map(|puppet: &Puppet| puppet.say(0..words)));
    let viewing = try_join_all(viewers.into_iter().map(view));
    let work = async { tokio::try_join!(speaking, viewing) };
    let (_, found): (_, Vec<Anomalies>) = fleet.audited(meter.during(work)).await?;
    let mut arm = arm("flood", words * FLOODING_RUNS, &meter.usage().await?);
    arm.latency("wait_for_more_text", gaps.borrow().plotted());

    let anomalies = fleet.conclude().await? + found.into_iter().sum();
    report.gates.extend(anomalies.judge(&mut arm));
    report.gates.push(arm.gate("deltas_per_server_core", Bound::AtLeast, MIN_DELTAS_PER_CORE));
    report.arms.push(arm);
    Ok(())
}

fn arm(name: &str, deltas: usize, usage: &Usage) -> Arm {
    let (mut arm, deltas) = (Arm::new("stream", name), deltas as f64);
    arm.metric("deltas", deltas, Unit::Count);
    arm.metric("rate", deltas / usage.elapsed.as_secs_f64(), Unit::PerSecond);
    arm.metric("deltas_per_server_core", deltas / usage.server_cpu.as_secs_f64(), Unit::PerSecond);
    arm.time("server_cpu_per_delta", usage.server_cpu.div_f64(deltas)).watch();
    usage.add_to(&mut arm);
    arm
}

//! SIGKILL for a server that has every run, while a peer waits.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use tokio::time::{Instant, sleep};

use super::cluster::patiently;
use super::fleet::Fleet;
use super::puppet::Puppet;
use super::{MAX_RUNS, judge_connections};
use crate::Bench;
use crate::latency::Timings;
use crate::meter::Meter;
use crate::process::Process;
use crate::report::{Arm, Bound, Gate, Report, Unit};
use crate::server::ServerProcess;

/// A server's runs pile up over many deploys, so no one server here launches more than this.
const LAUNCHES_PER_SERVER: usize = 1000;

const BASE_RUNS: usize = 300;
const BASE_MEMORY: f64 = 50e6;
const MEMORY_PER_FURTHER_RUN: f64 = 64.0 * 1024.0;
const BASE_TAKEOVER_MS: f64 = 500.0;
const TAKEOVER_MS_PER_RUN: f64 = 1.0;

#[derive(Debug, Args)]
pub struct Failover {
    /// How many runs; each number is an arm [default: 300,10000, or 300 with --quick]
    #[arg(long, value_delimiter = ',', value_parser = value_parser!(u32).range(1..=MAX_RUNS))]
    runs: Vec<u32>,
    /// How many deltas each Runner has to replay
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u32).range(..=10_000))]
    deltas: u32,
}

impl Failover {
    pub(crate) async fn run(&self, bench: &Bench) -> Result<Report> {
        let mut sizes = match (self.runs.is_empty(), bench.quick) {
            (true, true) => vec![300],
            (true, false) => vec![300, 10_000],
            (false, _) => self.runs.clone(),
        };
        sizes.sort_unstable();
        sizes.dedup();
        let mut report = Report::new("failover");
        report.setting("runs", format!("{sizes:?}"));
        report.setting("deltas", self.deltas);
        for runs in &sizes {
            let arm = self.arm(bench, *runs as usize, &mut report.gates).await?;
            report.arms.push(arm);
            bench.database.reset().await?;
        }
        if let ([fewest, .., most], [first, .., last]) = (&sizes[..], &mut report.arms[..]) {
            let growth = last.value("server_memory").zip(first.value("server_memory"));
            let each = growth.map(|(last, first)| (last - first) / f64::from(most - fewest));
            last.metric("memory_per_further_run", each, Unit::Bytes);
            let gate = last.gate("memory_per_further_run", Bound::AtMost, MEMORY_PER_FURTHER_RUN);
            report.gates.push(gate);
        }
        Ok(report)
    }

    async fn arm(&self, bench: &Bench, runs: usize, gates: &mut Vec<Gate>) -> Result<Arm> {
        let deltas = self.deltas as usize;
        let fleet = Fleet::new(&bench.database, runs).await?;
        let balancer = &fleet.cluster.api.balancer;
        let mut owner = fleet.cluster.add_server().await?;
        let puppets = fleet.audited(gather(bench, &fleet, &owner, runs)).await?;
        let peer = fleet.cluster.add_server().await?;

        bench.progress.step("Streaming text that nobody acknowledges");
        let mut unacknowledged = 0;
        for puppet in &puppets {
            puppet.say(0..deltas).await?;
            let said = puppet.until(|observed| (observed.words == deltas).then_some(()));
            patiently("a Runner to take its text", said).await?;
        }
        sleep(Duration::from_millis(500)).await;
        for puppet in &puppets {
            let observed = puppet.observed.borrow();
            unacknowledged += deltas.min((observed.events.last() - observed.acked) as usize);
        }

        bench.progress.step(format!("Killing the server of {runs} runs"));
        let meter = Meter::start(&bench.database).await?;
        meter.add_server(Process::alone(owner.pid()));
        meter.add_server(Process::alone(peer.pid()));
        meter.sample().await?;
        let owner_memory = Process::alone(owner.pid()).memory();
        let dials = || puppets.iter().map(|puppet| puppet.observed.borrow().dials).sum::<usize>();
        let (dials_before, own) = (dials(), Process::alone(std::process::id()));
        let own_cpu = own.cpu();
        let killed = Instant::now();
        owner.kill()?;
        balancer.remove(&owner);
        let (mut welcomes, mut commands) = (Timings::default(), Timings::default());
        let takeover = async {
            for puppet in &puppets {
                puppet.call_finish().await?;
            }
            // That event follows the replay and the command's result, so its ACK covers them all.
            for puppet in &puppets {
                let done = puppet.acknowledged("semantic_tool.result").await? - killed;
                commands.record(done, done);
                let (_, welcomed) = puppet.observed.borrow().link.context("a Runner has left")?;
                welcomes.record(welcomed - killed, welcomed - killed);
            }
            Ok(())
        };
        fleet.audited(patiently("the takeover", takeover)).await?;
        let own_cpu = own.cpu().zip(own_cpu).map(|(after, before)| after - before);

        let mut arm = Arm::new("failover", &format!("{runs} runs"));
        arm.metric("takeover", commands.summary().max_ms, Unit::Ms).watch();
        arm.count("commands_completed", commands.count());
        arm.count("deltas_replayed", unacknowledged);
        arm.metric("dials", (dials() - dials_before) as f64, Unit::Count);
        meter.usage().await?.add_to(&mut arm);
        arm.metric("memory_of_killed_server", owner_memory.map(|bytes| bytes as f64), Unit::Bytes);
        arm.time("simulator_cpu", own_cpu);
        arm.latency("kill_to_welcome", welcomes.plotted());
        arm.latency("kill_to_command", commands.plotted());
        arm.mark(Duration::ZERO, "SIGKILL");

        bench.progress.step("Checking every transcript");
        gates.extend(fleet.conclude().await?.judge(&mut arm));
        let further = runs.saturating_sub(BASE_RUNS) as f64;
        let limit = BASE_TAKEOVER_MS.max(runs as f64 * TAKEOVER_MS_PER_RUN);
        gates.extend([
            arm.gate("deltas_replayed", Bound::Exactly, (runs * deltas) as f64),
            judge_connections(&fleet, 2, &mut arm),
            arm.gate("takeover", Bound::AtMost, limit),
            arm.gate(
                "server_memory",
                Bound::AtMost,
                BASE_MEMORY + further * MEMORY_PER_FURTHER_RUN,
            ),
        ]);
        Ok(arm)
    }
}

/// Starts `runs` runs, and leaves them all with `owner`, the only server in rotation.
async fn gather(
    bench: &Bench,
    fleet: &Fleet<'_>,
    owner: &ServerProcess,
    runs: usize,
) -> Result<Vec<Puppet>> {
    let mut puppets: Vec<Puppet> = Vec::new();
    while puppets.len() < runs {
        bench.progress.step(format!("Starting runs: {} of {runs}", puppets.len()));
        let launcher = match puppets.is_empty() {
            true => None,
            false => Some(fleet.cluster.start_server().await?),
        };
        let api = fleet.cluster.api.of(launcher.as_ref().unwrap_or(owner));
        let count = LAUNCHES_PER_SERVER.min(runs - puppets.len());
        let started = fleet.start_runs(&api, count).await?;
        drop(api);
        if let Some(launcher) = launcher {
            launcher.stop().await?;
        }
        for puppet in &started {
            let arrived =
                puppet.until(|observed| observed.link.filter(|(to, _)| *to == owner.address));
            patiently("a Runner to reach its owner", arrived).await?;
        }
        puppets.extend(started);
    }
    Ok(puppets)
}

//! A rolling deploy: each server is replaced in turn, while agents speak and clients call.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use futures::{StreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::api::Api;
use super::chatter::Chatter;
use super::checker::Anomalies;
use super::cluster::patiently;
use super::fleet::Fleet;
use super::puppet::Puppet;
use super::{MAX_RUNS, judge_connections};
use crate::Bench;
use crate::latency::Timings;
use crate::meter::Meter;
use crate::process::Process;
use crate::report::{Arm, Bound, Report, Unit};
use crate::server::ServerProcess;

const MAX_PAUSE_MS: f64 = 100.0;
const WORD_EVERY: Duration = Duration::from_millis(100);
const RUNS_PER_VIEWER: usize = 10;
const REQUEST_EVERY: Duration = Duration::from_millis(10);
const MAX_PENDING_REQUESTS: usize = 500;
/// Before each step, and after the last.
const CALM: Duration = Duration::from_secs(1);

#[derive(Debug, Args)]
pub struct Deploy {
    /// How many runs there are, on all servers together
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u32).range(1..=MAX_RUNS))]
    runs: u32,
    /// How many servers there are. One more overlaps with each that is replaced
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..=16))]
    servers: u32,
    /// How many times every server is replaced [default: 3, or 1 with --quick]
    #[arg(long, value_parser = value_parser!(u32).range(1..=20))]
    rounds: Option<u32>,
}

impl Deploy {
    pub(crate) async fn run(&self, bench: &Bench) -> Result<Report> {
        let (runs, rounds) = (self.runs as usize, bench.size(self.rounds, 3, 1));
        let mut report = Report::new("deploy");
        report.setting("runs", runs);
        report.setting("servers", self.servers);
        report.setting("rounds", rounds);

        bench.progress.step(format!("Starting {runs} runs"));
        let fleet = Fleet::new(&bench.database, runs + runs / RUNS_PER_VIEWER).await?;
        let api = &fleet.cluster.api;
        let mut servers = Vec::new();
        for _ in 0..self.servers {
            servers.push(fleet.cluster.add_server().await?);
        }
        let puppets = fleet.audited(fleet.start_runs(api, runs)).await?;
        let viewers = Chatter::viewers(api, &puppets, RUNS_PER_VIEWER).await?;

        let meter = Meter::start(&bench.database).await?;
        servers.iter().for_each(|server| meter.add_server(Process::alone(server.pid())));
        let chatter = Chatter::begin(&puppets, WORD_EVERY);
        let clients = Clients::new(api, &puppets, chatter.began);
        let (mut arm, mut pauses) = (Arm::new("deploy", "deploy"), Timings::default());
        let (steps, mut longest_handover) = (rounds * self.servers, Duration::ZERO);
        let rolling = async {
            for step in 1..=steps {
                bench.progress.step(format!("Replacing a server: {step} of {steps}"));
                let new = fleet.cluster.add_server().await?;
                meter.add_server(Process::alone(new.pid()));
                servers.push(new);
                sleep(CALM / 2).await;
                meter.sample().await?;
                sleep(CALM / 2).await;
                arm.mark(chatter.began.elapsed(), "SIGTERM");
                let (signalled, moves) = replace(api, servers.remove(0), &puppets).await?;
                for Range { start: cut, end: welcomed } in moves {
                    pauses.record(welcomed - chatter.began, welcomed - cut);
                    longest_handover = longest_handover.max(welcomed - signalled);
                }
            }
            sleep(CALM).await;
            clients.done.cancel();
            Ok(())
        };
        let work = async { tokio::try_join!(rolling, clients.call()).map(drop) };
        let viewed = fleet.audited(chatter.during(viewers, work)).await?;

        arm.metric("pause_p99", pauses.summary().p99_ms, Unit::Ms).watch();
        arm.metric("longest_delay_of_text", chatter.delays.borrow().summary().max_ms, Unit::Ms);
        arm.time("sigterm_to_last_welcome", Some(longest_handover));
        arm.count("handovers", pauses.count());
        arm.count("deltas", chatter.words_said());
        arm.count("requests", clients.latencies.borrow().count());
        arm.count("requests_failed", clients.failures.borrow().len());
        meter.usage().await?.add_to(&mut arm);
        arm.latency("pause", pauses.plotted());
        arm.latency("request", clients.latencies.borrow().plotted());
        arm.latency("agent_to_viewer", chatter.delays.borrow().plotted());
        report.notes.extend(clients.failures.take().into_iter().take(3));

        bench.progress.step("Checking every transcript");
        for _ in 0..clients.admitted.get() {
            fleet.next_turn().await?;
        }
        let anomalies = viewed + clients.check_steers().await + fleet.conclude().await?;
        report.gates.extend(anomalies.judge(&mut arm));
        report.gates.extend([
            arm.gate("requests_failed", Bound::Exactly, 0.0),
            judge_connections(&fleet, self.servers + 1, &mut arm),
            arm.gate("pause_p99", Bound::AtMost, MAX_PAUSE_MS),
        ]);
        report.arms.push(arm);
        Ok(report)
    }
}

/// Gives the time of the SIGTERM, and for each run that `old` had, the time without a server.
async fn replace(
    api: &Api,
    old: ServerProcess,
    puppets: &[Puppet],
) -> Result<(Instant, Vec<Range<Instant>>)> {
    api.retire(&old).await;
    let address = old.address;
    let is_there = |it: &&Puppet| it.observed.borrow().link.is_some_and(|(to, _)| to == address);
    let moving: Vec<_> = puppets.iter().filter(is_there).collect();
    let signalled = Instant::now();
    old.stop().await?;
    let mut pauses = Vec::new();
    for puppet in moving {
        let pause = puppet.until(|observed| {
            let (_, welcomed) = observed.link.filter(|(to, _)| *to != address)?;
            Some(observed.cut_at?..welcomed)
        });
        pauses.push(patiently("a Runner to be handed over", pause).await?);
    }
    Ok((signalled, pauses))
}

/// An open loop of reads, steers and admissions.
struct Clients<'a> {
    api: &'a Api,
    puppets: &'a [Puppet],
    began: Instant,
    done: CancellationToken,
    latencies: RefCell<Timings>,
    failures: RefCell<Vec<String>>,
    admitted: Cell<usize>,
    /// How many were accepted for each run.
    steers: Vec<Cell<usize>>,
}

impl<'a> Clients<'a> {
    fn new(api: &'a Api, puppets: &'a [Puppet], began: Instant) -> Self {
        let (done, latencies, failures, admitted) = Default::default();
        let steers = vec![Cell::new(0); puppets.len()];
        Self { api, puppets, began, done, latencies, failures, admitted, steers }
    }

    async fn call(&self) -> Result<()> {
        let due = |number: u32| self.began + REQUEST_EVERY * number;
        let offers = stream::iter(0..).then(async |number| {
            sleep_until(due(number)).await;
            number
        });
        let request = async |number| {
            if let Err(error) = self.request(number as usize).await {
                self.failures.borrow_mut().push(format!("A request failed: {error:#}"));
            }
            self.latencies.borrow_mut().record(due(number) - self.began, due(number).elapsed());
        };
        let offers = offers.take_until(self.done.cancelled());
        offers.for_each_concurrent(MAX_PENDING_REQUESTS, request).await;
        Ok(())
    }

    async fn request(&self, number: usize) -> Result<()> {
        let place = rand::random_range(0..self.puppets.len());
        let run = format!("/v1/runs/{}", self.puppets[place].run);
        let (method, path, body, count) = match number % 50 {
            0 => (Method::POST, "/v1/runs".into(), Fleet::run_request(), Some(&self.admitted)),
            1 | 11 | 21 | 31 | 41 => {
                let body = json!({ "text": "Go on." });
                (Method::POST, format!("{run}/steer"), body, Some(&self.steers[place]))
            }
            2 | 27 => (Method::GET, "/v1/runs?limit=20".into(), Value::Null, None),
            _ => (Method::GET, run, Value::Null, None),
        };
        self.api.send(method, &path, &body).await?.bytes().await?;
        count.inspect(|count| count.set(count.get() + 1));
        Ok(())
    }

    /// Each steer that was accepted must reach its agent once.
    async fn check_steers(&self) -> Anomalies {
        let pairs = || self.puppets.iter().zip(self.steers.iter().map(Cell::get));
        let arrivals = async {
            for (puppet, accepted) in pairs() {
                puppet.until(|observed| (observed.steers >= accepted).then_some(())).await?;
            }
            Ok(())
        };
        // One that never comes is counted below.
        let _ = patiently("the last steers", arrivals).await;
        let mut anomalies = Anomalies::default();
        for (puppet, accepted) in pairs() {
            let got = puppet.observed.borrow().steers;
            anomalies.lost += accepted.saturating_sub(got);
            anomalies.repeated += got.saturating_sub(accepted);
        }
        anomalies
    }
}

//! The course of a campaign: faults beside runs, with a blackout halfway; then calm; then the verdict.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use holdover_storage::workload::Auditor;
use rand::rngs::StdRng;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::acks::Acks;
use super::breach::{Breach, Findings};
use super::client::Client;
use super::disk::ServerDisk;
use super::intruder::Intruder;
use super::nemesis::Nemesis;
use super::network::{Network, Node};
use super::operator::{Operator, ScriptedRun, Seen};
use super::runners::Runners;
use super::script::{Cue, Task};
use super::tools::Tools;
use super::{LONGER_THAN_THE_LEASE, files, verdict};
use crate::live::CONNECTIONS_PER_SERVER;
use crate::live::cluster::{Cluster, PATIENCE};
use crate::progress::Progress;
use crate::report::{Arm, Bound, Report};

const LOOK_EVERY: Duration = Duration::from_millis(150);
/// So many runs begin before the first fault. The others keep step with the faults.
const HEAD_START: usize = 8;
/// How long servers that have no work may take to be silent for longer than the lease.
const SILENCE_PATIENCE: Duration = Duration::from_secs(45);

pub struct Campaign<'a> {
    pub progress: &'a Progress,
    pub cluster: &'a Cluster<'a>,
    pub disk: &'a ServerDisk,
    pub runners: &'a Runners,
    pub workspace: &'a Path,
    pub tools: &'a Tools,
    pub findings: &'a Findings,
    pub tasks: &'a [Task],
    pub servers: u32,
    pub faults: usize,
}

impl Campaign<'_> {
    pub async fn run(&self, mut rng: StdRng, report: &mut Report) -> Result<()> {
        let Self { cluster, runners, workspace, tools, findings, .. } = *self;
        self.progress.step("Starting the servers");
        let network = Network::new(cluster, self.disk).await?;
        let nodes = try_join_all((0..self.servers).map(|_| network.add_node())).await?;
        self.auditor().await?.install().await?;

        let client = Client::new(cluster.api.clone(), findings);
        let intruder = &Intruder::new(&client).await?;
        let operator = Operator { client: &client, intruder, runners, workspace, tools, findings };
        let nemesis = Nemesis::new(&network, findings);
        let runs: Vec<Vec<_>> = (self.tasks.iter())
            .map(|task| task.scripts.iter().map(ScriptedRun::new).collect())
            .collect();
        let (mut acks, mut times) = (Acks::default(), Arm::new("time", "time"));
        let settled = CancellationToken::new();

        let faults_and_calm = async {
            let began = Instant::now();
            let nodes = nemesis.deal_until(self.faults / 2, nodes, &mut rng).await?;
            let nodes = self.black_out(&nemesis, nodes, &runs[0][0]).await?;
            let nodes = nemesis.deal_until(self.faults, nodes, &mut rng).await?;
            findings.note("the faults have ended");
            times.time("under_faults", began.elapsed());
            self.calm(&network, &settled, &mut times).await;
            nodes.into_iter().try_for_each(|mut node| nemesis.examine(&mut node).map(drop))
        };
        let work = async {
            self.operate(&operator, &nemesis, &runs).await?;
            nemesis.has_dealt(self.faults).await;
            while !self.leftovers().await.is_ok_and(|left| left.is_empty()) {
                sleep(LOOK_EVERY).await;
            }
            settled.cancel();
            std::future::pending().await
        };
        tokio::select! {
            outcome = faults_and_calm => outcome,
            failure = work => failure,
            failure = self.watch(&mut acks, &nemesis, &runs) => failure,
        }?;

        self.progress.step("Checking the evidence");
        let runs: Vec<_> = runs.iter().flatten().collect();
        self.judge(&runs).await?;
        findings.add_gates(report);
        let mut work = self.figures(&runs).await?;
        work.count("connections_of_one_server", network.traffic.peak_connections.get());
        work.count("kinds_of_commit_seen", network.traffic.commits.borrow().len());
        report.gates.extend([
            work.gate("connections_of_one_server", Bound::AtMost, CONNECTIONS_PER_SERVER.into()),
            work.gate("finished", Bound::Exactly, runs.len() as f64),
        ]);
        // A checker that was shown nothing has passed nothing.
        for (key, count) in [
            ("acknowledgements_audited", acks.audited),
            ("statements_relayed", network.traffic.statements.get()),
            ("requests_of_an_intruder", intruder.answered.get()),
        ] {
            work.count(key, count);
            report.gates.push(work.gate(key, Bound::Over, 0.0));
        }
        report.arms.extend([nemesis.tally(), work, times]);
        Ok(())
    }

    /// Kills every server while the first run is in mid-turn, and lets that run go on without any.
    async fn black_out(
        &self,
        nemesis: &Nemesis<'_>,
        nodes: Vec<Node>,
        first: &ScriptedRun<'_>,
    ) -> Result<Vec<Node>> {
        let ScriptedRun { script, seen } = first;
        let cue = self.workspace.join(script.cue(Cue::Blackout));
        let under_way = async {
            // If it has finished already, its verdict will say so.
            while !cue.exists() && !seen.borrow().is_finished() {
                sleep(LOOK_EVERY).await;
            }
        };
        if timeout(PATIENCE, under_way).await.is_err() {
            self.findings.breach(Breach::RunsUnsettled, "the first run's turn never began");
        }
        nemesis.kill_all(nodes)?;
        File::create(self.workspace.join(script.gate(Cue::Blackout)))?;
        sleep(LONGER_THAN_THE_LEASE).await;
        try_join_all((0..self.servers).map(|_| nemesis.start_node())).await
    }

    /// With the faults over, every run must settle, and then the servers must fall silent.
    async fn calm(&self, network: &Network<'_>, settled: &CancellationToken, times: &mut Arm) {
        let healed = Instant::now();
        if timeout(PATIENCE, settled.cancelled()).await.is_err() {
            return self
                .findings
                .breach(Breach::RunsUnsettled, "a run or a viewer was still waiting");
        }
        times.time("to_settle", healed.elapsed());
        let (idle, traffic) = (Instant::now(), &network.traffic);
        match timeout(SILENCE_PATIENCE, traffic.silence(LONGER_THAN_THE_LEASE)).await {
            Ok(()) => _ = times.time("to_fall_silent", idle.elapsed() - LONGER_THAN_THE_LEASE),
            Err(_) => self.findings.breach(Breach::TrafficWhileIdle, traffic.latest()),
        }
    }

    async fn operate(
        &self,
        operator: &Operator<'_>,
        nemesis: &Nemesis<'_>,
        runs: &[Vec<ScriptedRun<'_>>],
    ) -> Result<()> {
        let (all, mut earlier) = (runs.iter().map(Vec::len).sum::<usize>(), 0usize);
        let tasks = self.tasks.iter().zip(runs).map(|(task, runs)| {
            let faults_before = earlier.saturating_sub(HEAD_START) * self.faults / all;
            earlier += runs.len();
            Box::pin(async move {
                nemesis.has_dealt(faults_before).await;
                operator.see_through(task, runs).await
            })
        });
        try_join_all(tasks).await.map(drop)
    }

    /// Audits ACKs and shows the progress. It ends only with an error.
    async fn watch(
        &self,
        acks: &mut Acks,
        nemesis: &Nemesis<'_>,
        runs: &[Vec<ScriptedRun<'_>>],
    ) -> Result<()> {
        let mut auditor = None;
        loop {
            acks.collect(self.runners.journals())?;
            // Each restart of Postgres breaks its connection.
            auditor = match auditor {
                Some(auditor) => acks.audit(&auditor, self.findings).await.ok().map(|()| auditor),
                None => self.auditor().await.ok(),
            };
            let finished = runs.iter().flatten().filter(|run| run.seen.borrow().is_finished());
            let (dealt, finished) = (nemesis.dealt(), finished.count());
            self.progress
                .step(format!("{dealt} of {} faults dealt, {finished} runs finished", self.faults));
            sleep(LOOK_EVERY).await;
        }
    }

    /// What a finished run must not leave behind.
    async fn leftovers(&self) -> Result<Vec<String>> {
        let open = self.auditor().await?.open_runs().await?;
        let open = open.iter().map(|run| format!("run {run} was never closed"));
        let alive =
            self.runners.alive().map(|session| format!("session {session} kept its Runner"));
        Ok(open.chain(alive).collect())
    }

    /// Records the breaches that only show at the end.
    async fn judge(&self, runs: &[&ScriptedRun<'_>]) -> Result<()> {
        let (auditor, findings) = (self.auditor().await?, self.findings);
        for (kind, what) in auditor.breaches().await? {
            findings.breach(kind.parse()?, what);
        }
        for session in self.runners.doubled() {
            findings.breach(Breach::SecondRunners, format_args!("in session {session}"));
        }
        for log in self.logs() {
            let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
            if let Some(panic) = text.lines().find(|line| line.contains("panicked at")) {
                findings.breach(Breach::ServerFailures, panic);
            }
        }
        self.disk.judge_directories(findings)?;
        for left in self.leftovers().await? {
            findings.breach(Breach::RunsUnsettled, left);
        }
        let (intents, prompts) = (auditor.intents().await?, self.runners.prompts()?);
        let ledger = self.tools.ledger.lock();
        ledger.judge_intents(&intents, findings);
        runs.iter().for_each(|run| verdict::judge(run, &prompts, &ledger, findings));
        Ok(())
    }

    async fn figures(&self, runs: &[&ScriptedRun<'_>]) -> Result<Arm> {
        let claims = self.auditor().await?.claims().await?;
        let sum = |of: &dyn Fn(&Seen) -> usize| runs.iter().map(|run| of(&run.seen.borrow())).sum();
        let ended_as = |status| sum(&|seen| usize::from(seen.status() == status));
        let mut arm = Arm::new("runs", "runs");
        for (key, count) in [
            ("finished", sum(&|seen| usize::from(seen.is_finished()))),
            ("succeeded", ended_as("succeeded")),
            ("stopped", ended_as("stopped")),
            ("failed", ended_as("failed")),
            ("runners_killed_in_a_turn", sum(&|seen| usize::from(seen.done.contains(&Cue::Kill)))),
            ("runners_killed_after_a_turn", sum(&|seen| usize::from(seen.runner_killed_after))),
            ("viewed_to_the_end", sum(&|seen| usize::from(seen.viewed.is_some()))),
            ("decisions", sum(&|seen| seen.decisions.len())),
            ("holds_resolved", sum(&|seen| seen.resolved.len())),
            ("tool_requests", self.tools.ledger.lock().requests()),
            ("claims", claims.all as usize),
            ("takeovers", claims.takeovers as usize),
            ("claims_after_a_stop", claims.after_stop as usize),
        ] {
            arm.count(key, count);
        }
        Ok(arm)
    }

    async fn auditor(&self) -> Result<Auditor> {
        Ok(Auditor::connect(&self.cluster.database.url, &self.cluster.schema).await?)
    }

    /// The servers' and the Runners'.
    pub fn logs(&self) -> impl Iterator<Item = PathBuf> {
        files(self.cluster.dir(), "log").chain(self.runners.logs())
    }
}

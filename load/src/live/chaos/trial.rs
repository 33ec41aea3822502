//! The course of a campaign: faults beside runs, then calm, then the verdict.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use holdover_storage::workload::Auditor;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::breach::{Breach, Record};
use super::ledger::Ledger;
use super::nemesis::Nemesis;
use super::node::Network;
use super::operator::{Case, Operator, Seen};
use super::runners::{self, Acks};
use super::script::Task;
use super::verdict;
use crate::live::CONNECTIONS_PER_SERVER;
use crate::live::cluster::{Cluster, PATIENCE};
use crate::progress::Progress;
use crate::report::{Arm, Bound, Report, Unit};

const AUDIT_EVERY: Duration = Duration::from_millis(150);
/// So many runs begin before the first fault. The others keep step with the faults.
const HEAD_START: usize = 8;

pub struct Trial<'a> {
    pub progress: &'a Progress,
    pub cluster: &'a Cluster<'a>,
    pub workspace: &'a Path,
    pub ledger: &'a Ledger,
    pub record: &'a Record,
    pub tasks: &'a [Task],
    pub servers: u32,
    pub faults: usize,
}

impl Trial<'_> {
    pub async fn hold(&self, mut rng: StdRng, report: &mut Report) -> Result<()> {
        self.progress.step("Starting the servers");
        let network = Network::new(self.cluster).await?;
        let nodes = try_join_all((0..self.servers).map(|_| network.add_node())).await?;
        self.auditor().await?.install().await?;

        let case = |script| Case { script, seen: Default::default() };
        let cases: Vec<Vec<_>> =
            self.tasks.iter().map(|task| task.scripts.iter().map(case).collect()).collect();
        let nemesis = Nemesis::new(&network, self.record, self.faults);
        let (mut acks, settled, began) =
            (Acks::default(), CancellationToken::new(), Instant::now());
        let postgres = nemesis.torment_postgres(StdRng::from_rng(&mut rng));
        let servers =
            nodes.into_iter().map(|node| nemesis.torment_server(node, StdRng::from_rng(&mut rng)));
        let servers = try_join_all(servers);
        let faults = async {
            let (_survivors, ()) = tokio::try_join!(servers, postgres)?;
            self.record.note("the faults have ended");
            let healed = Instant::now();
            let in_time = timeout(PATIENCE, settled.cancelled()).await.is_ok();
            if !in_time {
                self.record.breach(Breach::RunsUnsettled, "a run or a viewer was still waiting");
            }
            anyhow::Ok((healed - began, in_time.then(|| healed.elapsed())))
        };
        let runs = async {
            self.operate(&nemesis, &cases).await?;
            nemesis.has_dealt(self.faults).await;
            while !self.leftovers().await.is_ok_and(|left| left.is_empty()) {
                sleep(AUDIT_EVERY).await;
            }
            settled.cancel();
            std::future::pending().await
        };
        let (turmoil, settling) = tokio::select! {
            times = faults => times,
            failure = runs => failure,
            failure = self.watch(&mut acks, &nemesis, &cases) => failure,
        }?;

        self.progress.step("Weighing the evidence");
        let cases: Vec<_> = cases.iter().flatten().collect();
        let mut arm = self.weigh(&cases).await?;
        arm.metric("acknowledgements_audited", acks.audited as f64, Unit::Count);
        arm.time("time_under_faults", turmoil);
        arm.time("time_to_settle", settling);
        let mut checks = Arm::new("checks", "checks");
        self.record.judge(&mut checks, report);
        checks.metric(
            "connections_of_one_server",
            network.peak_connections.get() as f64,
            Unit::Count,
        );
        report.gates.extend([
            checks.gate("connections_of_one_server", Bound::AtMost, CONNECTIONS_PER_SERVER.into()),
            arm.gate("acknowledgements_audited", Bound::Over, 0.0),
            arm.gate("finished", Bound::Exactly, cases.len() as f64),
        ]);
        report.arms.extend([nemesis.tally(), arm]);
        Ok(())
    }

    async fn operate(&self, nemesis: &Nemesis<'_>, cases: &[Vec<Case<'_>>]) -> Result<()> {
        let Self { workspace, ledger, record, .. } = *self;
        let operator = &Operator { api: &self.cluster.api, workspace, ledger, record };
        let (runs, mut earlier) = (cases.iter().map(Vec::len).sum::<usize>(), 0usize);
        let tasks = self.tasks.iter().zip(cases).map(|(task, cases)| {
            let due = earlier.saturating_sub(HEAD_START) * self.faults / runs;
            earlier += cases.len();
            Box::pin(async move {
                nemesis.has_dealt(due).await;
                operator.see_through(task, cases).await
            })
        });
        try_join_all(tasks).await.map(drop)
    }

    /// Audits ACKs and shows the progress. It ends only with an error.
    async fn watch<T>(
        &self,
        acks: &mut Acks,
        nemesis: &Nemesis<'_>,
        cases: &[Vec<Case<'_>>],
    ) -> Result<T> {
        let mut auditor = None;
        loop {
            acks.collect(&self.sessions())?;
            auditor = match auditor {
                Some(auditor) => acks.audit(&auditor, self.record).await.is_ok().then_some(auditor),
                None => self.auditor().await.ok(),
            };
            let finished =
                cases.iter().flatten().filter(|case| !case.seen.borrow().transcript.is_null());
            let (dealt, finished) = (nemesis.dealt(), finished.count());
            self.progress
                .step(format!("{dealt} of {} faults dealt, {finished} runs finished", self.faults));
            sleep(AUDIT_EVERY).await;
        }
    }

    /// What a finished run must not leave behind.
    async fn leftovers(&self) -> Result<Vec<String>> {
        let open = self.auditor().await?.open_runs().await?;
        let open = open.iter().map(|run| format!("run {run} was never closed"));
        let alive = runners::alive(self.workspace).into_iter();
        Ok(open.chain(alive.map(|session| format!("session {session} kept its Runner"))).collect())
    }

    /// Records the breaches that only show at the end, and gives the figures of the runs.
    async fn weigh(&self, cases: &[&Case<'_>]) -> Result<Arm> {
        let (auditor, record) = (self.auditor().await?, self.record);
        for (kind, what) in auditor.breaches().await? {
            record.breach(kind.parse()?, what);
        }
        for session in runners::doubled(self.workspace) {
            record.breach(Breach::SecondRunners, format_args!("in session {session}"));
        }
        for log in self.logs() {
            let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
            if let Some(panic) = text.lines().find(|line| line.contains("panicked at")) {
                record.breach(Breach::ServerFailures, panic);
            }
        }
        let (leftovers, prompts) = (self.leftovers().await?, runners::prompts(&self.sessions())?);
        let (intents, claims) = (auditor.intents().await?, auditor.claims().await?);
        let book = self.ledger.book.lock();
        book.judge_intents(&intents, record);
        cases.iter().for_each(|case| verdict::judge(case, &prompts, &book, record));
        leftovers.iter().for_each(|left| record.breach(Breach::RunsUnsettled, left));

        let sum = |of: &dyn Fn(&Seen) -> usize| {
            cases.iter().map(|case| of(&case.seen.borrow())).sum::<usize>() as f64
        };
        let mut arm = Arm::new("runs", "runs");
        for (key, count) in [
            ("finished", sum(&|seen| usize::from(!seen.transcript.is_null()))),
            ("succeeded", sum(&|seen| usize::from(seen.run["status"] == "succeeded"))),
            ("stopped", sum(&|seen| usize::from(seen.run["status"] == "stopped"))),
            ("viewed_to_the_end", sum(&|seen| usize::from(seen.viewed.is_some()))),
            ("decisions", sum(&|seen| seen.decisions.len())),
            ("holds_resolved", sum(&|seen| seen.resolved.len())),
            ("tool_requests", book.requests() as f64),
            ("claims", claims.all as f64),
            ("takeovers", claims.takeovers as f64),
            ("claims_after_a_stop", claims.after_stop as f64),
        ] {
            arm.metric(key, count, Unit::Count);
        }
        Ok(arm)
    }

    async fn auditor(&self) -> Result<Auditor> {
        Ok(Auditor::connect(&self.cluster.database.url, &self.cluster.schema).await?)
    }

    fn sessions(&self) -> PathBuf {
        self.cluster.dir().join("runners/sessions")
    }

    /// The servers' and the Runners'.
    pub fn logs(&self) -> impl Iterator<Item = PathBuf> {
        let dirs = runners::entries(&self.sessions()).chain([self.cluster.dir().into()]);
        dirs.flat_map(|dir| runners::files(&dir, "log"))
    }
}

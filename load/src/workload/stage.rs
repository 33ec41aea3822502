//! One arm's schema and runs, and how each operation is carried out on them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use holdover_actors::run::machine::Writes;
use holdover_actors::write_path::{Refusal, Timing, WritePath, seal};
use holdover_storage::workload::{Baseline, Phases, Planning};
use holdover_storage::{
    Admitted, Fence, NewRun, RunFilter, RunId, Status, StatusFilter, Store, StoreOptions,
};
use parking_lot::Mutex;
use serde_json::json;

use super::plan::{LEASE, Offer, Operation, Plan};
use super::records::{AGENT, COMPANY, Records, Run, kept_request, prompt_entry};
use crate::database::Database;

const LIST_LENGTH: usize = 50;
/// How many runs are set up at once.
const SET_UP_WIDTH: usize = 8;

/// Whose way of committing controls and renewing leases an arm uses. All else is the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Variant {
    Holdover,
    Baseline(Planning),
}

/// What one control took and stored.
#[derive(Debug, Clone, Copy)]
pub struct Committed {
    pub phases: Phases,
    pub bytes: usize,
}

struct Controller {
    fence: Fence,
    /// A run has one commit in flight at most.
    run: tokio::sync::Mutex<Run>,
    /// Only the baseline has a lease for each run.
    renewals: Mutex<Renewals>,
}

#[derive(Debug, Default)]
struct Renewals {
    last: Option<Instant>,
    longest_gap: Duration,
}

impl Renewals {
    fn note(&mut self) {
        self.longest_gap = self.longest_gap();
        self.last = Some(Instant::now());
    }

    fn longest_gap(&self) -> Duration {
        self.longest_gap.max(self.last.map(|last| last.elapsed()).unwrap_or_default())
    }
}

pub struct Stage {
    pub plan: Plan,
    pub store: Store,
    records: Records,
    path: WritePath,
    baseline: Option<Baseline>,
    controllers: Vec<Controller>,
    server_renewals: Arc<Mutex<Renewals>>,
}

impl Stage {
    pub async fn set_up(database: &Database, plan: Plan, variant: Variant) -> Result<Self> {
        let checkpoint_connections = plan.checkpoint_connections;
        let options = StoreOptions { schema: database.scratch_schema(), checkpoint_connections };
        let (store, records) = (database.open(options).await?, Records::new(&plan)?);
        let server_renewals = Arc::<Mutex<Renewals>>::default();
        let renewals = server_renewals.clone();
        let path = WritePath::start(&store, LEASE, move || renewals.lock().note()).await?;

        let fingerprint = records.spec(RunId::generate())?.session_fingerprint();
        let past = |index, run, session, key: &_| records.past_run(index, run, session, key);
        store.seed_history((COMPANY, AGENT, &fingerprint), plan.history, past).await?;
        let baseline = match variant {
            Variant::Holdover => None,
            Variant::Baseline(planning) => Some(Baseline::create(&store, planning, LEASE).await?),
        };
        let controllers = Vec::new();
        let mut stage = Self { plan, store, records, path, baseline, controllers, server_renewals };
        let starts = stream::iter(0..plan.controllers).map(|_| stage.start_run());
        stage.controllers = starts.buffered(SET_UP_WIDTH).try_collect().await?;
        Ok(stage)
    }

    async fn start_run(&self) -> Result<Controller> {
        let id = self.admit().await?;
        let head = self.store.load(self.path.server, &[id]).await?.pop();
        let (admitted, key) = self.path.open(&head.context("an admitted run has no head")?)?;
        let (mut run, first) = self.records.start(admitted, key)?;
        // In both arms, so that the reads find the same rows.
        self.commit(&mut run, first).await?;
        if let Some(baseline) = &self.baseline {
            baseline.enrol(run.fence).await?;
        }
        Ok(Controller { fence: run.fence, run: run.into(), renewals: Mutex::default() })
    }

    pub fn is_baseline(&self) -> bool {
        self.baseline.is_some()
    }

    /// Fails unless the operation did what it is for.
    pub async fn perform(&self, offer: Offer) -> Result<Option<Committed>> {
        let (store, controller) = (&self.store, &self.controllers[offer.controller]);
        let found = match offer.operation {
            Operation::ReadRun => store.run(controller.fence.run, Some(COMPANY)).await?.is_some(),
            Operation::ListRuns => {
                let (company, status) = (COMPANY.into(), StatusFilter::Is(Status::Stopped));
                let filter = RunFilter {
                    company: Some(company),
                    status: Some(status),
                    ..Default::default()
                };
                let listed = store.runs(&filter, LIST_LENGTH as i64).await?;
                listed.len() == self.plan.history.div_ceil(3).min(LIST_LENGTH)
            }
            Operation::ReadHead => store.inboxes(&[controller.fence.run]).await?.len() == 1,
            Operation::Write => {
                store.reset_task(COMPANY, &controller.fence.run.to_string()).await?
            }
            Operation::Admit => return self.admit().await.map(|_| None),
            Operation::Control => return self.control(controller).await.map(Some),
            Operation::Renew => return self.renew(controller).await.map(|()| None),
        };
        ensure!(found, "{:?} did not find its rows", offer.operation);
        Ok(None)
    }

    async fn admit(&self) -> Result<RunId> {
        let id = RunId::generate();
        let spec = self.records.spec(id)?;
        let run = NewRun {
            webhooks: &[],
            id,
            company: COMPANY,
            task: spec.task.as_str(),
            agent: AGENT,
            idempotency_key: None,
            fingerprint: &spec.session_fingerprint(),
            request: &kept_request(id),
            spec: &spec,
            log: &prompt_entry(spec.prompt.clone()),
        };
        match self.store.admit(self.path.server, &run).await? {
            Admitted::Owned => Ok(id),
            other => bail!("a run was not admitted: {other:?}"),
        }
    }

    async fn control(&self, controller: &Controller) -> Result<Committed> {
        let mut run = controller.run.lock().await;
        let writes = self.records.control(&mut run);
        let Some(baseline) = &self.baseline else { return self.commit(&mut run, writes).await };

        let (number, command) = writes.added_parts.first().context("a control adds a part")?;
        let name = format!("command-{number}");
        let (header, command) = (run.wrap("header", &writes.state)?, run.wrap(&name, command)?);
        let profile = run.profile();
        let bytes = header.len() + command.len() + profile.to_string().len();
        let [header, command] = [header, command].map(|sealed| json!({ "ciphertext": sealed }));
        let first = baseline.checkpoint(run.fence, &header, (&name, &command)).await?;
        let second = baseline.snapshot(run.fence, &profile).await?;
        let phases = Phases {
            queue: first.queue + second.queue,
            lock: first.lock + second.lock,
            execution: first.execution + second.execution,
        };
        Ok(Committed { phases, bytes })
    }

    async fn commit(&self, run: &mut Run, writes: Writes) -> Result<Committed> {
        run.seq += 1;
        let checkpoint = seal(writes, &run.key, run.fence, run.session, run.seq);
        let envelope = checkpoint.snapshot.as_ref().map_or(0, |snapshot| snapshot.envelope.len());
        let bytes = checkpoint.size() + envelope;
        match self.path.commit(checkpoint).await {
            Ok(Timing { queue, lock, execution }) => {
                Ok(Committed { phases: Phases { queue, lock, execution }, bytes })
            }
            Err(Refusal::Fenced) => Err(anyhow!("the server's lease is lost")),
            Err(Refusal::Rejected(error)) => Err(error.into()),
        }
    }

    async fn renew(&self, controller: &Controller) -> Result<()> {
        let baseline = self.baseline.as_ref().context("Holdover's lease renews itself")?;
        baseline.renew(controller.fence).await?;
        controller.renewals.lock().note();
        Ok(())
    }

    /// The least that was ever left of a lease.
    pub fn renewal_margin(&self) -> Duration {
        let runs =
            self.controllers.iter().map(|controller| controller.renewals.lock().longest_gap());
        let gap = match self.baseline {
            Some(_) => runs.max().unwrap_or_default(),
            None => self.server_renewals.lock().longest_gap(),
        };
        LEASE.saturating_sub(gap)
    }

    /// Counted in the database, not by those who wrote them.
    pub async fn stored_controls(&self) -> Result<i64> {
        Ok(match &self.baseline {
            Some(baseline) => baseline.count_added_parts().await?,
            None => self.store.count_added_parts().await?,
        })
    }

    /// `None` before Postgres 15, whose counters cannot be brought up to date.
    pub async fn rows_written(&self, database: &Database) -> Option<i64> {
        self.store.flush_statistics().await.ok()?;
        if let Some(baseline) = &self.baseline {
            baseline.flush_statistics().await.ok()?;
        }
        database.observer.rows_written(&self.store.options.schema).await.ok()
    }
}

//! One boot of a server: everything that lives and dies with one lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use actix::dev::channel::channel;
use actix::{Addr, Context};
use dashmap::DashMap;
use futures::future::{FutureExt, lazy};
use holdover_config::environment::LOCAL;
use holdover_storage::{Fence, Generation, Head, RunId, ServerId, Status, StorageError};
use tokio::sync::{RwLock, RwLockReadGuard, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::arrivals::Arrivals;
use crate::backoff::{Backoff, patiently};
use crate::controller::Node;
use crate::environment::Place;
use crate::hold::{Action, Reason};
use crate::lease::{Busy, Keeper, Lease};
use crate::log::Feed;
use crate::registry::{Event, Registry};
use crate::run::machine::Input;
use crate::run::{Exit, Feeding, Opened, ReleaseUnlinked, RunActor, now, open_spec};
use crate::writer::Writer;

/// How long runs get to commit what is pending when they are handed over.
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);

/// Runs that leave together wait for each other at the next server, so they leave in waves.
const MIN_WAVE: usize = 12;
const WAVE_GAP: Duration = Duration::from_millis(30);
/// Three seconds of them, which leaves time to exit within the shortest usual grace.
const MAX_WAVES: usize = 100;

/// Keeps one statement within its deadline even if every run has the largest prompt.
const RUNS_PER_LOAD: usize = 128;

pub(crate) struct Boot {
    pub id: ServerId,
    pub node: Arc<Node>,
    pub lease: Lease,
    pub writer: Addr<Writer>,
    pub registry: Addr<Registry>,
    pub arrivals: Arrivals,
    /// Lets an HTTP worker find a run without asking the registry.
    pub runs: DashMap<RunId, RunHandle>,
    /// Held shared from a claim until its actors exist. Whoever holds it alone sees every run of
    /// this server in `runs`.
    pub claiming: RwLock<()>,
    /// Counts wakes, so that one which falls between a run's load and its start is noticed.
    pub wakes: AtomicU64,
    pub peer_gone: watch::Sender<()>,
    pub ended: CancellationToken,
}

#[derive(Clone)]
pub(crate) struct RunHandle {
    pub address: Addr<RunActor>,
    pub feed: Arc<Feed>,
    generation: Generation,
    abort: CancellationToken,
}

/// The right to take on runs: a running lease, on a server that is not draining.
pub(crate) struct Claiming<'a> {
    pub busy: Busy,
    _shared: RwLockReadGuard<'a, ()>,
}

impl Boot {
    /// Takes a lock under a new id and starts the actors. The future ends when any of them does,
    /// and says why; dropping it ends them all.
    pub async fn start(
        node: &Arc<Node>,
    ) -> Result<(Arc<Self>, impl Future<Output = &'static str> + use<>), StorageError> {
        let (id, lease) = (ServerId::generate(), Lease::default());
        let (registry, registry_context) = mailbox::<Registry>();
        let (writer, writer_context) = mailbox::<Writer>();
        let (arrivals, clerk) = Arrivals::new();
        let listener = registry.clone();
        let keeper = Keeper {
            lease: lease.clone(),
            store: node.store.clone(),
            server: id,
            address: node.address.clone(),
            duration: node.config.timing.lease,
            tell: move |event| listener.do_send(Event::Lease(event)),
        };
        let session = keeper.lock().await?;
        keeper.enrol(&session, !node.is_draining()).await?;

        let boot = Arc::new(Self {
            id,
            node: node.clone(),
            lease: lease.clone(),
            writer,
            registry,
            arrivals,
            runs: DashMap::new(),
            claiming: RwLock::new(()),
            wakes: AtomicU64::new(0),
            peer_gone: watch::Sender::new(()),
            ended: CancellationToken::new(),
        });
        // actix's own supervisor does not see a panic, so their join handles are watched instead.
        let keeper = watched(keeper.keep(session));
        let registry = watched(registry_context.into_future(Registry::new(boot.clone())));
        let writer =
            watched(writer_context.into_future(Writer::new(node.store.clone(), id, lease)));
        let clerk = watched(clerk.serve(boot.clone()));
        let end_runs = boot.ended.clone().drop_guard();
        let life = async move {
            let _end_runs = end_runs;
            tokio::select! {
                reason = keeper => reason.unwrap_or("its lease actor failed"),
                _ = registry => "its registry failed",
                _ = writer => "its checkpoint writer failed",
                _ = clerk => "its batching of arrivals failed",
            }
        };
        Ok((boot, life))
    }

    pub fn handle(&self, run: RunId) -> Option<RunHandle> {
        self.runs.get(&run).map(|handle| handle.clone())
    }

    /// How many more runs this server may own.
    pub fn room(&self) -> usize {
        self.node.config.max_runs.saturating_sub(self.runs.len())
    }

    /// `None` while the server is draining or full.
    pub async fn begin_claiming(&self) -> Result<Option<Claiming<'_>>, StorageError> {
        let shared = self.claiming.read().await;
        if self.node.is_draining() || self.room() == 0 {
            return Ok(None);
        }
        Ok(Some(Claiming { busy: self.lease.busy().await?, _shared: shared }))
    }

    /// Claims one run if it has no owner and is first in line, and says whether it did.
    pub async fn claim(self: &Arc<Self>, run: RunId) -> Result<bool, StorageError> {
        Ok(self.claim_all(&[run]).await? > 0)
    }

    /// The same for as many of `runs` as there is room for. Gives how many it claimed.
    pub async fn claim_all(self: &Arc<Self>, runs: &[RunId]) -> Result<usize, StorageError> {
        let Some(claiming) = self.begin_claiming().await? else { return Ok(0) };
        let runs = &runs[..runs.len().min(self.room())];
        self.drive(&claiming.busy, self.node.store.claim(self.id, runs)).await
    }

    /// Starts an actor for each run that `claim` takes, and gives their number.
    pub async fn drive(
        self: &Arc<Self>,
        busy: &Busy,
        claim: impl Future<Output = Result<Vec<RunId>, StorageError>>,
    ) -> Result<usize, StorageError> {
        let driven = async {
            let runs = claim.await?;
            if runs.is_empty() {
                return Ok(0);
            }
            let wakes = self.wakes.load(Ordering::SeqCst);
            for runs in runs.chunks(RUNS_PER_LOAD) {
                for head in self.node.store.load(self.id, runs).await? {
                    self.start_run(&head, busy.clone()).await?;
                }
            }
            if self.wakes.load(Ordering::SeqCst) != wakes {
                self.registry.do_send(Event::Wake(runs.clone()));
            }
            Ok(runs.len())
        };
        // After an error the runs may be ours in the database, with no actor here.
        driven.await.inspect_err(|_| self.registry.do_send(Event::Audit))
    }

    async fn start_run(self: &Arc<Self>, head: &Head, busy: Busy) -> Result<(), StorageError> {
        let fence = Fence { run: head.run, owner: self.id, generation: head.generation };
        match Opened::new(fence, head) {
            _ if head.abandoned => self.discard(fence, head, busy),
            Ok(opened) => self.spawn_run(fence, opened, busy),
            Err(error) => {
                self.park(head, Reason::unreadable(&error, &head.summary.release)).await?
            }
        }
        Ok(())
    }

    /// Closes an abandoned run. Its checkpoint cannot say where its Runner is, but its summary
    /// can. One that is out of reach is refused, and ends with its grace.
    fn discard(self: &Arc<Self>, fence: Fence, head: &Head, busy: Busy) {
        let node = self.node.clone();
        let facts = head.summary.runner.as_ref();
        let named = facts.and_then(|facts| node.config.environments.get(&facts.environment));
        let configured = named.unwrap_or(&node.config.environments[LOCAL]).clone();
        let environment = open_spec(head).map_or(configured, |spec| spec.agent.environment);
        let first = Place::new(&node.surroundings.host, &environment, head.lineage, None);
        let last = facts.and_then(|facts| first.labelled(&facts.launch)).unwrap_or(first);
        let registry = self.registry.clone();
        let discard = async move {
            let driver = node.drivers.of(&environment);
            if let Err(fault) = driver.terminate(&last, None, Duration::ZERO).await {
                tracing::warn!(run = %fence.run, %fault, "an abandoned run's Runner is left");
            }
            let closed = patiently(|| node.store.close(fence)).await;
            let exit = Some(closed.map_or_else(Exit::Failed, Exit::Closed));
            registry.do_send(Event::RunEnded { run: fence.run, exit, busy });
        };
        self.node.runtime.spawn(self.ended.clone().run_until_cancelled_owned(discard));
    }

    /// Holds a run that cannot be driven, without touching its checkpoint.
    pub async fn park(&self, head: &Head, reason: Reason) -> Result<(), StorageError> {
        let (run, generation) = (head.run, head.generation.0);
        tracing::error_span!("run", %run, generation, server = %self.id)
            .in_scope(|| tracing::error!(code = %reason.code, "{}", reason.message));
        self.node.metrics.hold(reason.code);
        let store = &self.node.store;
        let fence = Fence { run: head.run, owner: self.id, generation: head.generation };
        store.park(fence, &reason.hold(head.run, &[Action::Retry], now())).await?;
        // Read again: a Stop that came just before the park found nothing parked to end.
        if store.inboxes(&[head.run]).await?.iter().any(|(_, inbox)| inbox.stop.is_some()) {
            store.abandon(head.run, Status::Stopped).await?;
        }
        Ok(())
    }

    fn spawn_run(self: &Arc<Self>, fence: Fence, opened: Opened, busy: Busy) {
        let Fence { run, generation, .. } = fence;
        let (sender, receiver) = channel(16);
        let feed = Arc::new(Feed::new(opened.restored.cursors.log));
        let abort = self.ended.child_token();
        let handle = RunHandle {
            address: Addr::new(sender),
            feed: feed.clone(),
            generation,
            abort: abort.clone(),
        };
        if let Some(replaced) = self.runs.insert(run, handle) {
            replaced.abort.cancel();
        }
        // At the highest level, so that no filter keeps a line and drops what it is about.
        let span = tracing::error_span!("run", %run, generation = generation.0, server = %self.id);
        let boot = self.clone();
        self.node.next_arbiter().spawn_fn(move || {
            let (exit, exited) = oneshot::channel();
            let (owner, working) = (boot.clone(), busy.clone());
            // An async block would keep room for `opened` beside the actor that it becomes.
            let actor = lazy(move |_| {
                tracing::debug!("claimed");
                let actor = RunActor::new(owner, working, opened, feed, exit);
                Context::with_receiver(receiver).into_future(actor)
            })
            .flatten();
            // Boxed, or the task that watches it would keep room for it too.
            let actor = Box::pin(actor.instrument(span));
            actix::spawn(async move {
                let ended = abort.run_until_cancelled(watched(actor)).await;
                boot.runs.remove_if(&run, |_, handle| handle.generation == generation);
                let exit = if ended.is_some() { exited.await.ok() } else { Some(Exit::Fenced) };
                boot.registry.do_send(Event::RunEnded { run, exit, busy });
            });
        });
    }

    /// Hands every run over. The server must already be draining.
    pub async fn release_runs(&self) -> Result<(), StorageError> {
        let _alone = self.claiming.write().await;
        let mut runs: Vec<_> = self.runs.iter().map(|run| run.address.clone()).collect();
        runs.iter().for_each(|run| run.do_send(ReleaseUnlinked));
        let wave = MIN_WAVE.max(runs.len().div_ceil(MAX_WAVES));
        let mut beat = tokio::time::interval(WAVE_GAP);
        while !runs.is_empty() {
            beat.tick().await;
            runs.retain(Addr::connected);
            runs.drain(..wave.min(runs.len())).for_each(|run| run.do_send(Feeding(Input::Release)));
        }
        let (deadline, mut backoff) = (Instant::now() + RELEASE_PATIENCE, Backoff::millis(1, 50));
        while !self.runs.is_empty() && Instant::now() < deadline {
            backoff.wait().await;
        }
        // What these have not committed, they have not acknowledged.
        self.runs.iter().for_each(|run| run.abort.cancel());
        self.node.store.release_all(self.id).await
    }

    pub fn enforce_budget(&self, company: &str) {
        self.registry.do_send(Event::EnforceBudget(company.into()));
    }
}

/// An address that exists before its actor does.
fn mailbox<A: actix::Actor<Context = Context<A>>>() -> (Addr<A>, Context<A>) {
    let (sender, receiver) = channel(16);
    (Addr::new(sender), Context::with_receiver(receiver))
}

fn watched<F: Future<Output: 'static> + 'static>(actor: F) -> AbortOnDropHandle<F::Output> {
    AbortOnDropHandle::new(actix::spawn(actor))
}

//! One boot of a server: everything that lives and dies with one lease.

mod claim;
mod handover;
mod unusable;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use actix::dev::channel::channel;
use actix::{Addr, Context};
use dashmap::DashMap;
use holdover_storage::{Generation, RunId, ServerId, StorageError};
use tokio::sync::{RwLock, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::arrivals::Arrivals;
use crate::controller::Node;
use crate::lease::{Keeper, Lease};
use crate::log::Feed;
use crate::registry::{Event, Registry};
use crate::run::RunActor;
use crate::writer::Writer;

/// actix wants a number, but it bounds nothing: `do_send` ignores it.
const MAILBOX_CAPACITY: usize = 16;

pub(crate) struct Boot {
    pub id: ServerId,
    pub node: Arc<Node>,
    pub lease: Lease,
    pub writer: Addr<Writer>,
    pub registry: Addr<Registry>,
    pub arrivals: Arrivals,
    /// Lets an HTTP worker find a run without asking the registry.
    pub runs: DashMap<RunId, RunHandle>,
    /// The abandoned runs that are being closed. They have no actor.
    discarding: DashMap<RunId, Generation>,
    /// Held shared from a claim until its actors exist. Whoever holds it alone sees every run of
    /// this server in [`Self::runs_in_hand`].
    pub claiming: RwLock<()>,
    /// Counts wakes, so that one which falls between a run's load and its start is noticed.
    pub wakes: AtomicU64,
    /// Changes when a peer may have left or been marked dead.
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

impl Boot {
    /// Takes a lock under a new id and starts the actors. The future ends when any of them does,
    /// and says why; dropping it ends them all.
    pub async fn start(
        node: &Arc<Node>,
    ) -> Result<(Arc<Self>, impl Future<Output = &'static str> + use<>), StorageError> {
        let (id, lease) = (ServerId::generate(), Lease::default());
        let (registry, registry_context) = mailbox::<Registry>();
        let (writer, writer_context) = mailbox::<Writer>();
        let (arrivals, arrival_queues) = Arrivals::new();
        let listener = registry.clone();
        let keeper = Keeper {
            lease: lease.clone(),
            store: node.store.clone(),
            server: id,
            address: node.address.clone(),
            duration: node.config.timing.lease,
            tell: move |event| listener.do_send(Event::Lease(event)),
        };
        let session = keeper.join(!node.is_draining()).await?;

        let boot = Arc::new(Self {
            id,
            node: node.clone(),
            lease: lease.clone(),
            writer,
            registry,
            arrivals,
            runs: DashMap::new(),
            discarding: DashMap::new(),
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
        let batching = watched(arrival_queues.serve(boot.clone()));
        let end_runs = boot.ended.clone().drop_guard();
        let life = async move {
            let _end_runs = end_runs;
            tokio::select! {
                reason = keeper => reason.unwrap_or("its lease actor failed"),
                _ = registry => "its registry failed",
                _ = writer => "its checkpoint writer failed",
                _ = batching => "its batching of arrivals failed",
            }
        };
        Ok((boot, life))
    }

    pub fn handle(&self, run: RunId) -> Option<RunHandle> {
        self.runs.get(&run).map(|handle| handle.clone())
    }

    /// The runs that something here is driving or closing.
    pub fn runs_in_hand(&self) -> Vec<RunId> {
        let closing = self.discarding.iter().map(|run| *run.key());
        self.runs.iter().map(|run| *run.key()).chain(closing).collect()
    }

    pub fn count_in_hand(&self) -> usize {
        self.runs.len() + self.discarding.len()
    }

    pub fn enforce_budget(&self, company: &str) {
        self.registry.do_send(Event::EnforceBudget(company.into()));
    }
}

/// An address that exists before its actor does.
fn mailbox<A: actix::Actor<Context = Context<A>>>() -> (Addr<A>, Context<A>) {
    let (sender, receiver) = channel(MAILBOX_CAPACITY);
    (Addr::new(sender), Context::with_receiver(receiver))
}

/// Spawns an actor that ends with its handle. The handle also tells of a panic.
fn watched<F: Future<Output: 'static> + 'static>(actor: F) -> AbortOnDropHandle<F::Output> {
    AbortOnDropHandle::new(actix::spawn(actor))
}

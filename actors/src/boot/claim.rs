//! Taking runs on: the claim, the load, and the start of each run's actor.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use actix::dev::channel::channel;
use actix::{Addr, Context};
use futures::future::{FutureExt, lazy};
use holdover_storage::{Fence, Head, RunId, StorageError};
use tokio::sync::{RwLockReadGuard, oneshot};
use tracing::Instrument;

use super::{Boot, MAILBOX_CAPACITY, RunHandle, watched};
use crate::hold::Reason;
use crate::lease::Busy;
use crate::log::Feed;
use crate::registry::Event;
use crate::run::{Exit, Opened, RunActor};

/// Keeps one statement within its deadline even if every run has the largest prompt.
const RUNS_PER_LOAD: usize = 128;

/// The right to take on runs: a running lease, on a server that is not draining.
pub(crate) struct Claiming<'a> {
    pub busy: Busy,
    _shared: RwLockReadGuard<'a, ()>,
}

impl Boot {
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
        let fence = head.fence(self.id);
        match Opened::new(fence, head) {
            _ if head.abandoned => self.discard(head, busy),
            Ok(opened) => self.spawn_run(fence, opened, busy),
            Err(error) => {
                self.park(head, Reason::unreadable(&error, &head.summary.release)).await?
            }
        }
        Ok(())
    }

    fn spawn_run(self: &Arc<Self>, fence: Fence, opened: Opened, busy: Busy) {
        let Fence { run, generation, .. } = fence;
        let (sender, receiver) = channel(MAILBOX_CAPACITY);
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
}

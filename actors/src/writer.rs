//! Group commit: whatever is waiting goes out as one statement as soon as a connection is free.
//!
//! There is no batching timer. The queue is bounded by the number of runs, since each run has at
//! most one checkpoint in flight.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use actix::prelude::*;
use holdover_storage::{Checkpoint, ServerId, StorageError, Store, Verdict};
use tokio::sync::oneshot;

use crate::backoff::Backoff;
use crate::lease::Lease;

const MAX_BATCH_ENTRIES: usize = 128;
const MAX_BATCH_BYTES: usize = 4 * 1024 * 1024;

/// Why a checkpoint will never be committed.
#[derive(Debug, Clone)]
pub enum Refusal {
    Fenced,
    Rejected(StorageError),
}

/// Where a committed checkpoint's time went.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    /// Until it was first sent.
    pub queue: Duration,
    /// From then until the try that succeeded. The statement skips a locked head and never waits.
    pub lock: Duration,
    pub execution: Duration,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Write {
    checkpoint: Checkpoint,
    done: oneshot::Sender<Result<Timing, Refusal>>,
    queued: Instant,
    first_sent: Option<Instant>,
    backoff: Backoff,
    /// It was in a batch that Postgres rejected, and may be the cause.
    suspect: bool,
}

impl Write {
    /// Dropping the receiver withdraws the checkpoint, unless it has been sent.
    pub fn new(checkpoint: Checkpoint) -> (Self, oneshot::Receiver<Result<Timing, Refusal>>) {
        let (done, receiver) = oneshot::channel();
        let (queued, backoff) = (Instant::now(), Backoff::millis(2, 500));
        (Self { checkpoint, done, queued, first_sent: None, backoff, suspect: false }, receiver)
    }
}

pub(crate) struct Writer {
    store: Store,
    server: ServerId,
    lease: Lease,
    queue: VecDeque<Write>,
    in_flight: usize,
}

impl Writer {
    pub fn new(store: Store, server: ServerId, lease: Lease) -> Self {
        Self { store, server, lease, queue: VecDeque::new(), in_flight: 0 }
    }

    fn dispatch(&mut self, ctx: &mut Context<Self>) {
        while self.in_flight < self.store.options.checkpoint_connections {
            let batch = self.next_batch();
            if batch.is_empty() {
                return;
            }
            self.in_flight += 1;
            let sent = Instant::now();
            let (store, server, lease) = (self.store.clone(), self.server, self.lease.clone());
            let commit = async move {
                let checkpoints: Vec<_> = batch.iter().map(|write| &write.checkpoint).collect();
                let verdicts = match lease.is_live() {
                    true => store.commit(server, &checkpoints).await,
                    false => Ok(vec![Verdict::Fenced; batch.len()]),
                };
                (batch, verdicts)
            };
            ctx.spawn(commit.into_actor(self).map(move |(batch, verdicts), writer, ctx| {
                writer.in_flight -= 1;
                writer.settle(batch, sent, verdicts, ctx);
                writer.dispatch(ctx);
            }));
        }
    }

    fn next_batch(&mut self) -> Vec<Write> {
        let mut batch: Vec<Write> = Vec::new();
        let mut bytes = 0;
        while batch.len() < MAX_BATCH_ENTRIES && bytes < MAX_BATCH_BYTES {
            // A run can be queued twice, by an actor that has died and by its replacement.
            let fits = |next: &mut Write| {
                let run = next.checkpoint.fence.run;
                batch.iter().all(|w| !w.suspect && !next.suspect && w.checkpoint.fence.run != run)
            };
            let Some(write) = self.queue.pop_front_if(fits) else { break };
            if !write.done.is_closed() {
                bytes += write.checkpoint.size();
                batch.push(write);
            }
        }
        batch
    }

    fn settle(
        &mut self,
        batch: Vec<Write>,
        sent: Instant,
        verdicts: Result<Vec<Verdict>, StorageError>,
        ctx: &mut Context<Self>,
    ) {
        let (shared, execution) = (batch.len() > 1, sent.elapsed());
        let mut again = Vec::new();
        for (index, mut write) in batch.into_iter().enumerate() {
            let first_sent = *write.first_sent.get_or_insert(sent);
            let (queue, lock) = (first_sent - write.queued, sent - first_sent);
            let result = match verdicts.as_ref().map(|verdicts| verdicts[index]) {
                Ok(Verdict::Committed) => Ok(Timing { queue, lock, execution }),
                Ok(Verdict::Fenced) => Err(Refusal::Fenced),
                Err(error) if !error.is_transient() && !shared => {
                    Err(Refusal::Rejected(error.clone()))
                }
                verdict => {
                    write.suspect |= verdict.is_err_and(|error| !error.is_transient());
                    again.push(write);
                    continue;
                }
            };
            let _ = write.done.send(result);
        }
        // This ends with the lease, if not before.
        if let Some(pause) = again.iter_mut().map(|write| write.backoff.pause()).min() {
            ctx.run_later(pause, |writer, ctx| {
                writer.queue.extend(again);
                writer.dispatch(ctx);
            });
        }
    }
}

impl Actor for Writer {
    type Context = Context<Self>;
}

impl Handler<Write> for Writer {
    type Result = ();

    fn handle(&mut self, write: Write, ctx: &mut Context<Self>) {
        self.queue.push_back(write);
        self.dispatch(ctx);
    }
}

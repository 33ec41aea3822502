//! What arriving Runners need of the database. All the Runners of a server that has gone dial at
//! once, so each kind of statement is sent once for all who have asked so far.

use std::collections::HashMap;
use std::sync::Arc;

use holdover_storage::{Head, Notice, RunId, StorageError};
use tokio::sync::{mpsc, oneshot};

use crate::boot::Boot;

const MAX_BATCH: usize = 128;

type Reply<T> = oneshot::Sender<Result<Option<T>, StorageError>>;

/// A place to ask one question about a run.
pub(crate) struct Desk<T>(mpsc::Sender<(RunId, Reply<T>)>);

struct Queue<T>(mpsc::Receiver<(RunId, Reply<T>)>);

fn desk<T>() -> (Desk<T>, Queue<T>) {
    let (sender, receiver) = mpsc::channel(MAX_BATCH);
    (Desk(sender), Queue(receiver))
}

impl<T> Desk<T> {
    /// A statement that has begun goes on if the asker gives up, so no claim is left undriven.
    pub async fn ask(&self, run: RunId) -> Result<Option<T>, StorageError> {
        let (reply, answer) = oneshot::channel();
        // If this fails, `reply` is dropped.
        let _ = self.0.send((run, reply)).await;
        answer.await.map_err(|_| StorageError::Unavailable("this boot has ended".into()))?
    }
}

impl<T: Clone> Queue<T> {
    async fn serve(
        mut self,
        answer: impl AsyncFn(&[RunId]) -> Result<HashMap<RunId, T>, StorageError>,
    ) {
        let mut waiting = Vec::new();
        while self.0.recv_many(&mut waiting, MAX_BATCH).await > 0 {
            waiting.retain(|(_, reply)| !reply.is_closed());
            let runs: Vec<_> = waiting.iter().map(|(run, _)| *run).collect();
            if runs.is_empty() {
                continue;
            }
            let answers = answer(&runs).await;
            for (run, reply) in waiting.drain(..) {
                let answer = answers.as_ref().map(|answers| answers.get(&run).cloned());
                let _ = reply.send(answer.map_err(Clone::clone));
            }
        }
    }
}

pub(crate) struct Arrivals {
    /// The checkpoint of the run that has the Runner which dials under this run's name.
    pub peeks: Desk<Arc<Head>>,
    /// Claims the run if it has no owner. It is then in [`Boot::runs`].
    pub claims: Desk<()>,
    /// Asks the run's owner to let go.
    pub releases: Desk<()>,
}

pub(crate) struct Clerk(Queue<Arc<Head>>, Queue<()>, Queue<()>);

impl Arrivals {
    pub fn new() -> (Self, Clerk) {
        let (peeks, claims, releases) = (desk(), desk(), desk());
        let arrivals = Self { peeks: peeks.0, claims: claims.0, releases: releases.0 };
        (arrivals, Clerk(peeks.1, claims.1, releases.1))
    }
}

impl Clerk {
    pub async fn serve(self, boot: Arc<Boot>) {
        let (Self(peeks, claims, releases), store) = (self, &boot.node.store);
        let peek = async |runs: &[RunId]| {
            let heads = store.peek_all_active(runs).await?;
            Ok(heads.into_iter().map(|(dialled, head)| (dialled, Arc::new(head))).collect())
        };
        let claim = async |runs: &[RunId]| boot.claim_all(runs).await.map(|_| HashMap::new());
        let release = async |runs: &[RunId]| {
            let notices = runs.iter().map(|run| Notice::Release { run: *run, asker: boot.id });
            store.notify_all(notices).await.map(|()| HashMap::new())
        };
        tokio::join!(peeks.serve(peek), claims.serve(claim), releases.serve(release));
    }
}

//! What arriving Runners need of the database. All the Runners of a server that has gone dial at
//! once, so each kind of statement is sent once for all who have asked so far.

use std::collections::HashMap;
use std::sync::Arc;

use holdover_storage::{Head, Notice, RunId, StorageError};
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::boot::Boot;

const MAX_BATCH: usize = 128;

type Reply<T> = oneshot::Sender<Result<Option<T>, StorageError>>;

/// One question about a run, which is put to the database together with others of its kind.
pub(crate) struct Batched<T>(mpsc::Sender<(RunId, Reply<T>)>);

struct Queue<T>(mpsc::Receiver<(RunId, Reply<T>)>);

fn batched<T>() -> (Batched<T>, Queue<T>) {
    let (sender, receiver) = mpsc::channel(MAX_BATCH);
    (Batched(sender), Queue(receiver))
}

impl<T> Batched<T> {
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
    /// Whether a Runner may dial under this run's name.
    pub expected: Batched<()>,
    /// The checkpoint of the run that has the Runner which dials under this run's name.
    pub peeks: Batched<Arc<Head>>,
    /// Claims the run if it has no owner. It is then in [`Boot::runs`].
    pub claims: Batched<()>,
    /// Asks the run's owner to let go.
    pub releases: Batched<()>,
    /// Held while an unknown run is looked for among the imports. Anyone can dial for such a run,
    /// so all who do share one database connection.
    pub import_lookup: Mutex<()>,
}

/// The other end of [`Arrivals`]. Nothing is answered until this is [served](Self::serve).
pub(crate) struct ArrivalQueues {
    expected: Queue<()>,
    peeks: Queue<Arc<Head>>,
    claims: Queue<()>,
    releases: Queue<()>,
}

impl Arrivals {
    pub fn new() -> (Self, ArrivalQueues) {
        let (expected, peeks, claims, releases) = (batched(), batched(), batched(), batched());
        let arrivals = Self {
            expected: expected.0,
            peeks: peeks.0,
            claims: claims.0,
            releases: releases.0,
            import_lookup: Mutex::default(),
        };
        let queues = ArrivalQueues {
            expected: expected.1,
            peeks: peeks.1,
            claims: claims.1,
            releases: releases.1,
        };
        (arrivals, queues)
    }
}

impl ArrivalQueues {
    pub async fn serve(self, boot: Arc<Boot>) {
        let (Self { expected, peeks, claims, releases }, store) = (self, &boot.node.store);
        let expect = async |runs: &[RunId]| {
            Ok(store.on_active_tasks(runs).await?.into_iter().map(|run| (run, ())).collect())
        };
        let peek = async |runs: &[RunId]| {
            let heads = store.peek_all_active(runs).await?;
            Ok(heads.into_iter().map(|(dialled, head)| (dialled, Arc::new(head))).collect())
        };
        let claim = async |runs: &[RunId]| boot.claim_all(runs).await.map(|_| HashMap::new());
        let release = async |runs: &[RunId]| {
            let notices = runs.iter().map(|run| Notice::Release { run: *run, asker: boot.id });
            store.notify_all(notices).await.map(|()| HashMap::new())
        };
        tokio::join!(
            expected.serve(expect),
            peeks.serve(peek),
            claims.serve(claim),
            releases.serve(release)
        );
    }
}

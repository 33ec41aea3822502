//! A lease and a checkpoint writer with no registry, run actors or Runners around them. This is
//! what the load simulator drives.

use std::time::Duration;

use actix::{Addr, AsyncContext, Context};
use holdover_storage::{Checkpoint, Head, RecordError, RunKey, ServerId, StorageError, Store};
use tokio_util::task::AbortOnDropHandle;

use crate::lease::{Busy, Keeper, Lease, LeaseEvent};
use crate::run::Opened;
use crate::run::machine::Restored;
pub use crate::run::seal;
pub use crate::writer::{Refusal, Timing};
use crate::writer::{Write, Writer};

/// Dropping it ends both actors.
pub struct WritePath {
    pub server: ServerId,
    writer: Addr<Writer>,
    _busy: Busy,
    _actors: [AbortOnDropHandle<()>; 2],
}

impl WritePath {
    /// Joins as a busy server that takes no runs from others. Call it inside an actix `System`.
    pub async fn start(
        store: &Store,
        duration: Duration,
        on_renewal: impl Fn() + Clone + Send + 'static,
    ) -> Result<Self, StorageError> {
        let (server, lease) = (ServerId::generate(), Lease::default());
        let tell = move |event| {
            if let LeaseEvent::Owns(_) = event {
                on_renewal();
            }
        };
        let (store, address) = (store.clone(), String::new());
        let writer = Writer::new(store.clone(), server, lease.clone());
        let keeper = Keeper { lease: lease.clone(), store, server, address, duration, tell };
        let session = keeper.join(false).await?;

        let context = Context::new();
        let address = context.address();
        let actors = [
            actix::spawn(async move { _ = keeper.keep(session).await }),
            actix::spawn(context.into_future(writer)),
        ];
        let _actors = actors.map(AbortOnDropHandle::new);
        Ok(Self { server, writer: address, _busy: lease.busy().await?, _actors })
    }

    pub fn open(&self, head: &Head) -> Result<(Restored, RunKey), RecordError> {
        Opened::new(head.fence(self.server), head).map(|opened| (opened.restored, opened.key))
    }

    pub async fn commit(&self, checkpoint: Checkpoint) -> Result<Timing, Refusal> {
        let (write, done) = Write::new(checkpoint);
        self.writer.do_send(write);
        done.await.unwrap_or(Err(Refusal::Fenced))
    }
}

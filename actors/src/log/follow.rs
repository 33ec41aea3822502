//! Following a run from any server: committed entries from the database, and live ones from the
//! owner's memory, here or over the link to it.

use std::pin::pin;

use async_stream::try_stream;
use futures::{Stream, StreamExt};
use holdover_storage::{RecordError, RunId, RunKey, RunRecord, StorageError};
use tokio_util::task::AbortOnDropHandle;

use super::feed::Reading;
use super::{Cursor, Entry};
use crate::Controller;
use crate::backoff::Backoff;

/// For a run with no owner in reach. Only a viewer makes a server poll.
const POLL: Backoff = Backoff::millis(10, 500);

#[derive(Debug, Clone, Copy)]
pub struct Follow {
    pub after: Cursor,
    /// Wait for more. Otherwise stop at what there is now.
    pub live: bool,
    /// For a peer: go on only while this server owns the run.
    pub as_owner: bool,
}

#[derive(Debug)]
pub enum Update {
    /// In order, with nothing twice. Each entry's end is a cursor to resume from.
    Entries(Vec<Entry>),
    End(Box<RunRecord>),
}

impl Controller {
    /// After an error, follow again from the last entry.
    pub fn follow(
        &self,
        mut record: RunRecord,
        Follow { after: mut cursor, live, as_owner }: Follow,
    ) -> impl Stream<Item = Result<Update, StorageError>> + use<> {
        let controller = self.clone();
        try_stream! {
            let (run, key) = (record.id, record.key.clone()?);
            let mut backoff = POLL;
            loop {
                let feed = controller.boot().and_then(|boot| boot.handle(run));
                let reader = feed.map(|handle| handle.feed.reader());
                let before = cursor;
                // The status was read first, so the log of a finished run is whole by now.
                while let Some(entries) = controller.stored(run, &key, &mut cursor).await? {
                    yield Update::Entries(entries);
                }
                if record.status.is_final() {
                    yield Update::End(Box::new(record));
                    break;
                }
                if let Some(mut reader) = reader {
                    loop {
                        let entries = match reader.read(&mut cursor) {
                            Reading::Entries(entries) => Some(entries),
                            Reading::Behind => controller.stored(run, &key, &mut cursor).await?,
                            Reading::UpToDate => None,
                            Reading::Closed => break,
                        };
                        match entries {
                            Some(entries) => yield Update::Entries(entries),
                            None if live && reader.changed().await => {}
                            None => break,
                        }
                    }
                } else if let Some(owner) = record.owner.as_ref().filter(|_| !as_owner)
                    && let Some(relayed) = controller.node().relay(owner, run, cursor, live).await
                {
                    let mut relayed = pin!(relayed);
                    while let Some(entries) = relayed.next().await {
                        let entries = cursor.take(&entries);
                        if !entries.is_empty() {
                            yield Update::Entries(entries);
                        }
                    }
                }
                if !live || as_owner {
                    break;
                }
                if cursor == before { backoff.wait().await } else { backoff = POLL }
                let store = controller.store().clone();
                match on_own_task(async move { store.run(run, None).await }).await? {
                    Some(newer) => record = newer,
                    None => break,
                }
            }
        }
    }

    /// What is new in the next page of the stored log, or `None` at its end.
    async fn stored(
        &self,
        run: RunId,
        key: &RunKey,
        cursor: &mut Cursor,
    ) -> Result<Option<Vec<Entry>>, StorageError> {
        let (controller, key, after) = (self.clone(), key.clone(), cursor.0);
        let commits: Vec<Vec<Entry>> = on_own_task(async move {
            let node = controller.node();
            node.log_turns.take(run, node.store.log_after(run, &key, after)).await
        })
        .await?;
        match cursor.take(commits.iter().flatten()) {
            entries if !entries.is_empty() => Ok(Some(entries)),
            _ if commits.is_empty() => Ok(None),
            // A transcript with a hole must not pass for a whole one.
            _ => Err(RecordError::Missing(format!("log after {cursor}")).into()),
        }
    }
}

/// A viewer that stalls is not polled, so it must not be the one to hold a turn or a connection.
async fn on_own_task<T: Send + 'static>(
    read: impl Future<Output = Result<T, StorageError>> + Send + 'static,
) -> Result<T, StorageError> {
    let ended = AbortOnDropHandle::new(tokio::spawn(read)).await;
    ended.map_err(|error| StorageError::Unavailable(error.to_string()))?
}

//! Lets the viewers of one run read its stored log one at a time, so that however many they are,
//! they take one database connection and one thread.

use std::sync::Arc;
use std::time::Instant;

use dashmap::DashMap;
use holdover_storage::{RunId, StorageError};
use tokio::sync::Mutex;

/// Has a line only for the runs that are being read.
#[derive(Default)]
pub(crate) struct Turns(DashMap<RunId, Line>);

#[derive(Default)]
struct Line {
    readers: usize,
    /// Has the last time that a reader found the database unavailable.
    turn: Arc<Mutex<Option<(Instant, StorageError)>>>,
}

/// Leaves the line when it is dropped.
struct InLine<'a>(&'a Turns, RunId);

impl Turns {
    /// Awaits `read` once those that came earlier for the same run have ended. If one of
    /// them finds the database unavailable, all who are waiting learn of it together.
    pub(super) async fn take<T>(
        &self,
        run: RunId,
        read: impl Future<Output = Result<T, StorageError>>,
    ) -> Result<T, StorageError> {
        let came = Instant::now();
        let turn = {
            let mut line = self.0.entry(run).or_default();
            line.readers += 1;
            line.turn.clone()
        };
        let _in_line = InLine(self, run);
        let mut outage = turn.lock().await;
        if let Some((_, error)) = outage.as_ref().filter(|(found, _)| *found > came) {
            return Err(error.clone());
        }
        read.await.inspect_err(|error| {
            *outage = error.is_transient().then(|| (Instant::now(), error.clone()));
        })
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        let Self(Turns(lines), run) = self;
        lines.remove_if_mut(run, |_, line| {
            line.readers -= 1;
            line.readers == 0
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::{pending, ready};

    use std::time::Duration;

    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    #[test]
    fn only_readers_of_the_same_run_wait_and_the_last_leaves_nothing_behind() {
        let (turns, run) = (Turns::default(), RunId::generate());
        let reads = |run| turns.take(run, ready(Ok(()))).now_or_never().is_some();
        let mut slow = Box::pin(turns.take(run, pending::<Result<(), _>>()));
        assert!(slow.as_mut().now_or_never().is_none());
        assert!(!reads(run) && reads(RunId::generate()));
        drop(slow);
        assert!(reads(run) && turns.0.is_empty());
    }

    #[tokio::test]
    async fn readers_do_not_each_wait_out_a_silent_database() {
        let (turns, run, tries) = (Turns::default(), RunId::generate(), Cell::new(0));
        let silent = async || {
            tries.set(tries.get() + 1);
            tokio::time::sleep(Duration::from_millis(1)).await;
            Err::<(), _>(StorageError::Unavailable("silent".into()))
        };
        let reads = join_all((0..5).map(|_| turns.take(run, silent()))).await;
        assert!(reads.iter().all(Result::is_err));
        assert_eq!(tries.get(), 1);
    }
}

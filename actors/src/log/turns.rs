//! Lets the viewers of one run read its stored log one at a time, so that however many they are,
//! they take one database connection and a part of one thread.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use holdover_storage::{LogPage, RunId, StorageError};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// The pace of readers that have to wait for each other. One that is alone goes as fast as it can.
const SHARED_BYTES_PER_MS: usize = 64 * 1024;

/// Has a line only for the runs that are being read.
#[derive(Default)]
pub(crate) struct Turns(DashMap<RunId, Line>);

#[derive(Default)]
struct Line {
    readers: usize,
    /// Has the read before.
    turn: Arc<Mutex<Option<Read>>>,
}

struct Read {
    ended: Instant,
    bytes: Result<usize, StorageError>,
}

/// Leaves the line when it is dropped.
struct InLine<'a>(&'a Turns, RunId);

impl Turns {
    /// Gives the commits of `read`, once the readers that came earlier for the same run have ended.
    /// If one of them finds the database unavailable, all who are waiting learn of it together.
    pub(super) async fn take<T>(
        &self,
        run: RunId,
        read: impl Future<Output = Result<LogPage<T>, StorageError>>,
    ) -> Result<Vec<T>, StorageError> {
        let came = Instant::now();
        let turn = {
            let mut line = self.0.entry(run).or_default();
            line.readers += 1;
            line.turn.clone()
        };
        let _in_line = InLine(self, run);
        let mut last = turn.lock().await;
        if let Some(Read { ended, bytes }) = last.as_ref().filter(|last| last.ended > came) {
            match bytes {
                Err(error) if error.is_transient() => return Err(error.clone()),
                Ok(bytes @ SHARED_BYTES_PER_MS..) => {
                    let pause = Duration::from_millis((bytes / SHARED_BYTES_PER_MS) as u64);
                    sleep_until(*ended + pause).await;
                }
                _ => {}
            }
        }
        let page = read.await;
        let bytes = page.as_ref().map(|page| page.bytes).map_err(Clone::clone);
        *last = Some(Read { ended: Instant::now(), bytes });
        Ok(page?.commits)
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

    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    fn page(bytes: usize) -> Result<LogPage<()>, StorageError> {
        Ok(LogPage { commits: Vec::new(), bytes })
    }

    #[test]
    fn only_readers_of_the_same_run_wait_and_the_last_leaves_nothing_behind() {
        let (turns, run) = (Turns::default(), RunId::generate());
        let reads = |run| turns.take(run, ready(page(1 << 30))).now_or_never().is_some();
        let mut slow = Box::pin(turns.take(run, pending::<Result<LogPage<()>, _>>()));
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
            Err::<LogPage<()>, _>(StorageError::Unavailable("silent".into()))
        };
        let reads = join_all((0..5).map(|_| turns.take(run, silent()))).await;
        assert!(reads.iter().all(Result::is_err));
        assert_eq!(tries.get(), 1);
    }

    #[tokio::test]
    async fn a_reader_that_waited_for_a_large_page_waits_out_its_share_too() {
        let (turns, run) = (Turns::default(), RunId::generate());
        let large = async {
            tokio::time::sleep(Duration::from_millis(1)).await;
            page(1 << 40)
        };
        let mut first = Box::pin(turns.take(run, large));
        let mut second = Box::pin(turns.take(run, ready(page(0))));
        assert!(
            first.as_mut().now_or_never().is_none() && second.as_mut().now_or_never().is_none()
        );
        first.await.unwrap();
        assert!(second.now_or_never().is_none());
    }
}

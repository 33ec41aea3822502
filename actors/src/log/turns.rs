//! Lets the viewers of one run read its stored log one at a time, so that however many they are,
//! they take one database connection and one thread.

use std::sync::Arc;

use dashmap::DashMap;
use holdover_storage::RunId;
use tokio::sync::Mutex;

/// Has a line only for the runs that are being read.
#[derive(Default)]
pub(crate) struct Turns(DashMap<RunId, Line>);

#[derive(Default)]
struct Line {
    readers: usize,
    turn: Arc<Mutex<()>>,
}

/// Leaves the line when it is dropped.
struct InLine<'a>(&'a Turns, RunId);

impl Turns {
    /// Awaits `read` once those that came earlier for the same run have ended.
    pub(super) async fn take<T>(&self, run: RunId, read: impl Future<Output = T>) -> T {
        let turn = {
            let mut line = self.0.entry(run).or_default();
            line.readers += 1;
            line.turn.clone()
        };
        let _in_line = InLine(self, run);
        let _turn = turn.lock().await;
        read.await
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
    use std::future::{pending, ready};

    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_readers_of_the_same_run_wait_and_the_last_leaves_nothing_behind() {
        let (turns, run) = (Turns::default(), RunId::generate());
        let reads = |run| turns.take(run, ready(())).now_or_never().is_some();
        let mut slow = Box::pin(turns.take(run, pending::<()>()));
        assert_eq!(slow.as_mut().now_or_never(), None);
        assert!(!reads(run) && reads(RunId::generate()));
        drop(slow);
        assert!(reads(run) && turns.0.is_empty());
    }
}

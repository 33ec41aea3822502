//! The places for sockets that have not proved themselves, and the line for those places.
//!
//! Thousands of Runners dial at once after a takeover. Turned away, they would spend the CPU on
//! redialling, so they wait. Strangers do not, or silent ones could keep the line long.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use holdover_storage::RunId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

const PLACES: usize = 1024;
/// A Runner that gives up sooner leaves the line.
const PATIENCE: Duration = Duration::from_secs(8);

pub(crate) struct Lobby {
    places: Arc<Semaphore>,
    /// One socket waits for each run. Dropping its sender turns it away.
    line: DashMap<RunId, oneshot::Sender<()>>,
}

/// Leaves the line when it is dropped.
struct InLine<'a> {
    lobby: &'a Lobby,
    run: RunId,
    replaced: oneshot::Receiver<()>,
}

impl Lobby {
    pub fn new() -> Self {
        Self { places: Arc::new(Semaphore::new(PLACES)), line: DashMap::new() }
    }

    /// A place for a socket that has dialled for `run`. If none is free, it waits only if that run
    /// `is_expected` to have a Runner.
    pub async fn enter(
        &self,
        run: Option<RunId>,
        is_expected: impl AsyncFnOnce(RunId) -> bool,
    ) -> Option<OwnedSemaphorePermit> {
        // A place that comes free goes to the line first.
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            return Some(place);
        }
        let run = run?;
        // A Runner has one socket at a time, so it has given up any earlier one.
        let (sender, replaced) = oneshot::channel();
        self.line.insert(run, sender);
        let mut in_line = InLine { lobby: self, run, replaced };
        let place = async {
            is_expected(run).await.then_some(())?;
            self.places.clone().acquire_owned().await.ok()
        };
        tokio::select! {
            place = tokio::time::timeout(PATIENCE, place) => place.ok()?,
            _ = &mut in_line.replaced => None,
        }
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        self.replaced.close();
        self.lobby.line.remove_if(&self.run, |_, sender| sender.is_closed());
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::{FutureExt, poll};

    use super::*;

    fn full() -> (Lobby, Vec<OwnedSemaphorePermit>) {
        let lobby = Lobby::new();
        let unasked = async |_| panic!("a lookup while there is room");
        let place = |_| lobby.enter(Some(RunId::generate()), unasked).now_or_never().flatten();
        let places = (0..PLACES).map(place).collect::<Option<_>>().unwrap();
        (lobby, places)
    }

    async fn expected(_: RunId) -> bool {
        true
    }

    #[tokio::test]
    async fn a_stranger_is_refused_at_once_and_a_runner_gets_the_next_place() {
        let (lobby, mut places) = full();
        let stranger = |run| lobby.enter(run, async |_| false).now_or_never();
        let mut runner = pin!(lobby.enter(Some(RunId::generate()), expected));
        assert!(poll!(&mut runner).is_pending());

        places.pop();

        assert!(matches!(stranger(None), Some(None)));
        assert!(matches!(stranger(Some(RunId::generate())), Some(None)));
        assert!(runner.await.is_some() && lobby.line.is_empty());
    }

    #[tokio::test]
    async fn only_the_latest_socket_of_a_run_waits() {
        let ((lobby, mut places), run) = (full(), Some(RunId::generate()));
        let (mut older, mut newer) =
            (Box::pin(lobby.enter(run, expected)), Box::pin(lobby.enter(run, expected)));
        assert!(poll!(&mut older).is_pending() && poll!(&mut newer).is_pending());

        assert!(matches!(older.now_or_never(), Some(None)));
        assert_eq!(lobby.line.len(), 1);

        places.pop();
        assert!(newer.await.is_some() && lobby.line.is_empty());
    }
}

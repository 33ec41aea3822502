//! What every kind of environment does.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Launch, Place, Presence, Process, Swept};
use crate::connection::Ingress;

/// False once this server has lost the run.
pub(crate) type MayStart = Arc<dyn Fn() -> bool + Send + Sync>;

/// The environment could not be asked, which says nothing of its Runners. The run's company can
/// read the text, so it must hold none of the operator's secrets.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(String);

impl Fault {
    pub(crate) fn new(problem: impl ToString) -> Self {
        const LONGEST: usize = 600;
        let problem = problem.to_string();
        let words = problem.split(|c: char| c.is_whitespace() || c.is_control());
        let mut line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        line.truncate(line.floor_char_boundary(LONGEST));
        Self(line)
    }
}

/// Which end opens the socket.
pub(crate) enum Route {
    /// The Runner dials the servers' public URL.
    Inbound,
    Dial(Ingress),
}

/// Any call may be cut off by a crash and made again by another server, even while the first is
/// still under way. Each bounds its own time. After a [`Fault`] the run asks again, with backoff.
///
/// `known` is the process that an earlier answer named.
#[async_trait]
pub(crate) trait Driver: Send + Sync {
    /// Makes the machine ready. It is called before each [`launch`](Self::launch).
    async fn prepare(&self, _place: &Place) -> Result<(), Fault> {
        Ok(())
    }

    /// Starts the Runner unless that was done already, and only once the session's earlier Runners
    /// are proven gone. [`Presence::Exited`] makes the run try another, five times in all.
    async fn launch(&self, launch: Launch, may_start: MayStart) -> Result<Presence, Fault>;

    /// Changes nothing.
    async fn verify(&self, place: &Place, known: Option<Process>) -> Result<Presence, Fault>;

    /// Asked before each dial, in an environment that has a `listen_port`.
    async fn route(&self, _place: &Place) -> Result<Route, Fault> {
        Ok(Route::Inbound)
    }

    /// Is polled for as long as a run or a warm session has this Runner, and then dropped.
    async fn keep_awake(&self, _place: &Place) {}

    /// Gives the Runner `patience` to exit by itself, ends it and whatever it has started, and
    /// removes its directory. Only [`Presence::Removed`] is proof.
    async fn terminate(
        &self,
        place: &Place,
        known: Option<Process>,
        patience: Duration,
    ) -> Result<Presence, Fault>;

    /// The end of the Runner's stderr, if that is kept here.
    async fn log(&self, place: &Place) -> Result<Option<String>, Fault>;

    /// Removes what is left of `place`'s session, unless a Runner lives there. Never a workspace.
    async fn sweep(&self, place: &Place, dry_run: bool) -> Result<Swept, Fault>;
}

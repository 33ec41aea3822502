//! Launching, finding and ending Runners on the machine that they run on.
//!
//! A server calls [`Site`] itself for `local`. For the other kinds it sends a [`Request`] to a
//! `holdover` on the Runners' machine, which does.

mod external_task;
mod marker;
mod request;
mod spawn;

use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, panic};

use nix::sys::signal::Signal;
use tokio::time::Instant;

use self::marker::{Evidence, Marker, create_dir, is_missing, log_tail};
pub use self::request::{MAX_REQUEST_BYTES, SITE_PATH};
pub(super) use self::request::{Reply, Request};
use super::{
    DIAGNOSTIC_BYTES, Fault, Host, LOG_BYTES, Launch, MayStart, Place, Presence, Process, Swept,
};
use crate::backoff::Backoff;

/// How long processes get to heed SIGTERM, and then to be gone after SIGKILL.
const SIGNAL_PATIENCE: [(Signal, Duration); 2] =
    [(Signal::SIGTERM, Duration::from_secs(1)), (Signal::SIGKILL, Duration::from_secs(5))];
/// An earlier Runner in another container has been told to go, and gets this long to do so.
const ELSEWHERE_PATIENCE: Duration = Duration::from_secs(5);
/// How many of a session's launches keep their marker and their log.
const KEPT_LAUNCHES: usize = 32;

/// This machine, as a place for Runners. It keeps nothing in memory.
#[derive(Debug, Clone)]
pub struct Site {
    pub(super) host: Arc<Host>,
    pub(super) built_in: Arc<[String]>,
}

impl Site {
    /// `built_in` is the program and arguments that start the built-in Runner.
    pub fn new(host: Host, built_in: Vec<String>) -> Self {
        Self { host: Arc::new(host), built_in: built_in.into() }
    }

    /// Starts the Runner, unless this launch has been made or called off before.
    pub(super) async fn launch(&self, launch: Launch, may_start: MayStart) -> Presence {
        let place = launch.place.clone();
        match self.try_to_launch(launch, may_start).await {
            Ok(()) => self.verify(&place, None).await,
            Err(error) => {
                Presence::Exited { diagnostics: format!("It could not be started: {error}") }
            }
        }
    }

    async fn try_to_launch(&self, launch: Launch, may_start: MayStart) -> io::Result<()> {
        let place = launch.place.clone();
        let others = blocking(&place, |place| match Marker::read(place)? {
            Some(_) => Ok(None),
            // Made before the listing, so that of two launches at once one sees the other.
            None => {
                create_dir(&place.state(), 0o700)?;
                // A task that was given up before it began may still be on its way.
                for launch in (1..place.launch).rev().take(KEPT_LAUNCHES) {
                    Marker::Void.create(&Place { launch, ..place.clone() })?;
                }
                Ok::<_, io::Error>(Some(place.with_directories()))
            }
        });
        let Some(others) = others.await? else { return Ok(()) };
        if others.iter().any(|other| place.precedes(other)) {
            self.end(&place, None, Duration::ZERO).await;
            return Err(io::Error::other("its session has a later Runner"));
        }
        for earlier in others.iter().filter(|other| other.precedes(&place)) {
            let gone =
                || async { self.end(earlier, None, Duration::ZERO).await == Presence::Removed };
            if !until(ELSEWHERE_PATIENCE, gone).await {
                let problem = format!("the Runner in {} has not ended", earlier.dir().display());
                return Err(io::Error::other(problem));
            }
        }
        let site = self.clone();
        blocking(&place, move |_| spawn::spawn(&launch, &site, &may_start)).await
    }

    pub(super) async fn verify(&self, place: &Place, known: Option<Process>) -> Presence {
        let host = self.host.clone();
        let look = move |place: &Place| match Evidence::of(place, &host, known) {
            Ok(Evidence::Here(process)) if !process.has_exited() => Presence::Alive(process),
            Ok(Evidence::Here(_) | Evidence::Over) => {
                let log = log_tail(place, DIAGNOSTIC_BYTES).ok().flatten().unwrap_or_default();
                Presence::Exited { diagnostics: log.trim().into() }
            }
            Ok(Evidence::Unmarked | Evidence::Elsewhere) | Err(_) => Presence::Unknown,
        };
        blocking(place, look).await
    }

    /// Ends the Runner and any before it. A later one is never touched, so that an owner which
    /// thaws cannot end its successor's.
    pub(super) async fn terminate(
        &self,
        place: &Place,
        known: Option<Process>,
        patience: Duration,
    ) -> Presence {
        let presence = self.end(place, known, patience).await;
        let earlier = blocking(place, |place| {
            place.forget_all_but(KEPT_LAUNCHES);
            place.with_directories()
        });
        for earlier in earlier.await.iter().filter(|other| other.precedes(place)) {
            self.end(earlier, None, Duration::ZERO).await;
        }
        presence
    }

    /// The end of the Runner's stderr. `None` if it has none on this disk.
    pub(super) async fn log(&self, place: &Place) -> Result<Option<String>, Fault> {
        let unreadable =
            |error| Fault::new(format!("cannot read {}: {error}", place.log().display()));
        blocking(place, |place| log_tail(place, LOG_BYTES)).await.map_err(unreadable)
    }

    /// Removes the session's directory, unless a Runner may live there.
    pub(super) async fn sweep(&self, place: &Place, dry_run: bool) -> Swept {
        let site = self.clone();
        blocking(place, move |place| site.remove_session(place, dry_run)).await
    }

    /// Ends this one Runner, and removes its directory.
    async fn end(&self, place: &Place, known: Option<Process>, patience: Duration) -> Presence {
        let host = self.host.clone();
        let trace = blocking(place, move |place| {
            if known.is_none() {
                // This stops a launch that is under way, if it comes first. Where it cannot be
                // written, neither can that launch's marker.
                let _ = Marker::Void.create(place);
            }
            Evidence::of(place, &host, known)
        });
        match trace.await {
            Ok(Evidence::Here(process)) if !end_processes(place, process, patience).await => {
                return Presence::Alive(process);
            }
            Ok(Evidence::Elsewhere) | Err(_) => return Presence::Unknown,
            Ok(_) => {}
        }
        match blocking(place, |place| fs::remove_dir_all(place.dir())).await {
            Err(error) if !is_missing(&error) => {
                tracing::warn!(dir = %place.dir().display(), %error, "a Runner's directory is left");
            }
            _ => {}
        }
        Presence::Removed
    }

    /// This blocks. It follows no symbolic link, and no workspace lies in a session's directory.
    fn remove_session(&self, place: &Place, dry_run: bool) -> Swept {
        let dir = &place.session_dir;
        // A marker that cannot be read proves no exit.
        let lives =
            |place: &Place| Evidence::of(place, &self.host, None).map_or(true, Evidence::may_live);
        if dir.symlink_metadata().is_err_and(|error| is_missing(&error)) {
            return Swept::Absent;
        } else if place.with_directories().iter().any(lives) {
            return Swept::Left;
        } else if dry_run {
            return Swept::Removed;
        }
        match fs::remove_dir_all(dir) {
            Ok(()) => Swept::Removed,
            Err(error) if is_missing(&error) => Swept::Absent,
            Err(error) => {
                tracing::warn!(dir = %dir.display(), %error, "a session's directory is left");
                Swept::Left
            }
        }
    }
}

/// Ends `process` and all in its Unix session. False if any of them is left.
async fn end_processes(place: &Place, process: Process, patience: Duration) -> bool {
    until(patience, || blocking(place, move |_| process.has_exited())).await;
    for (signal, patience) in SIGNAL_PATIENCE {
        let gone = move |_: &Place| !process.signal_session(signal) && process.has_exited();
        if until(patience, || blocking(place, gone)).await {
            return true;
        }
    }
    false
}

/// Whether `holds` came true within `patience`.
async fn until<F: Future<Output = bool>>(patience: Duration, holds: impl Fn() -> F) -> bool {
    let (deadline, mut backoff) = (Instant::now() + patience, Backoff::millis(2, 100));
    while !holds().await {
        if Instant::now() >= deadline {
            return false;
        }
        backoff.wait().await;
    }
    true
}

/// Does `work` on another thread: the Runners' disk may be slow, and other runs share this one.
async fn blocking<T: Send + 'static>(
    place: &Place,
    work: impl FnOnce(&Place) -> T + Send + 'static,
) -> T {
    let place = place.clone();
    match tokio::task::spawn_blocking(move || work(&place)).await.map_err(|e| e.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}

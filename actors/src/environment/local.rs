//! Launching, adopting and ending Runners on this machine.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, panic};

use nix::sys::signal::Signal;
use tokio::time::Instant;

use super::launch::{self, Marker};
use super::{Host, Launch, Place, Presence, Process};
use crate::backoff::Backoff;

const DIAGNOSTIC_BYTES: u64 = 1024;
/// How long processes get to heed SIGTERM, and then to be gone after SIGKILL.
const SIGNAL_PATIENCE: [(Signal, Duration); 2] =
    [(Signal::SIGTERM, Duration::from_secs(1)), (Signal::SIGKILL, Duration::from_secs(5))];

#[derive(Debug, Clone)]
pub(crate) struct Local {
    pub host: Arc<Host>,
    /// The program and arguments that start the built-in Runner.
    pub built_in: Arc<[String]>,
}

impl Local {
    /// Starts the Runner unless that was done already, and only once the session's earlier Runners
    /// are proven gone.
    pub async fn launch(
        &self,
        launch: Launch,
        may_start: impl Fn() -> bool + Send + 'static,
    ) -> Presence {
        let place = launch.place.clone();
        if place.host != *self.host {
            return Presence::Unknown;
        }
        if let Some(Process { pid, .. }) = self.end_earlier(&place).await {
            let diagnostics = format!("Process {pid}, an earlier Runner, will not end.");
            return Presence::Exited { diagnostics };
        }
        let built_in = self.built_in.clone();
        let started = blocking(&place, move |place| match Marker::read(place)? {
            Some(_) => Ok(()),
            None => launch::start(&launch, &built_in, may_start),
        });
        match started.await {
            Ok(()) => self.probe(place, None).await,
            Err(error) => {
                Presence::Exited { diagnostics: format!("It could not be started: {error}") }
            }
        }
    }

    /// Ends the session's Runners that were launched before `place`. Gives one that will not end.
    pub async fn end_earlier(&self, place: &Place) -> Option<Process> {
        for earlier in blocking(place, Place::earlier).await {
            if let Presence::Alive(process) = self.terminate(earlier, None, Duration::ZERO).await {
                return Some(process);
            }
        }
        None
    }

    pub async fn probe(&self, place: Place, known: Option<Process>) -> Presence {
        if place.host != *self.host {
            return Presence::Unknown;
        }
        let look = move |place: &Place| match known.or_else(|| marked(place).ok()?) {
            Some(process) if !process.has_exited() => Presence::Alive(process),
            Some(_) => Presence::Exited { diagnostics: stderr_tail(place).unwrap_or_default() },
            None => Presence::Unknown,
        };
        blocking(&place, look).await
    }

    /// Gives the Runner `patience` to exit by itself, ends it and whatever it has started, and
    /// removes its directory.
    pub async fn terminate(
        &self,
        place: Place,
        known: Option<Process>,
        patience: Duration,
    ) -> Presence {
        if place.host != *self.host {
            return Presence::Unknown;
        }
        let found = blocking(&place, move |place| match known {
            Some(process) => Ok(Some(process)),
            // The void marker stops a launch that is under way, if it comes first.
            None => match Marker::Void.create(place) {
                Err(error) if error.kind() != ErrorKind::PermissionDenied => Ok(None),
                _ => marked(place),
            },
        });
        match found.await {
            Ok(Some(process)) if !end(&place, process, patience).await => {
                return Presence::Alive(process);
            }
            Ok(_) => {}
            Err(_) => return Presence::Unknown,
        }
        match blocking(&place, |place| fs::remove_dir_all(place.dir())).await {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!(dir = %place.dir().display(), %error, "a Runner's directory is left");
            }
            _ => {}
        }
        Presence::Removed
    }
}

/// The process that a launch started, if any. An error if that was on another host.
fn marked(place: &Place) -> io::Result<Option<Process>> {
    match Marker::read(place)? {
        Some(Marker::Started { scope, process }) if scope == place.host.scope => Ok(Some(process)),
        Some(Marker::Started { .. }) => Err(ErrorKind::HostUnreachable.into()),
        Some(Marker::Void) | None => Ok(None),
    }
}

/// True once nothing is left of the process's session.
async fn end(place: &Place, process: Process, patience: Duration) -> bool {
    until(patience, || blocking(place, move |_| process.has_exited())).await;
    for (signal, patience) in SIGNAL_PATIENCE {
        let gone = move |_: &Place| !process.signal_session(signal) && process.has_exited();
        if until(patience, || blocking(place, gone)).await {
            return true;
        }
    }
    false
}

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

fn stderr_tail(place: &Place) -> io::Result<String> {
    let mut file = fs::File::open(launch::stderr_path(place))?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(DIAGNOSTIC_BYTES)))?;
    let mut tail = Vec::new();
    file.take(DIAGNOSTIC_BYTES).read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).trim().to_owned())
}

/// The Runners' disk may be slow, and other runs share this thread.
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

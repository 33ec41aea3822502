//! Requests to stop, from a terminal or a supervisor.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::{Exit, terminal};

/// From now on SIGTERM and SIGINT cancel the token, and a SIGINT after that exits at once.
pub fn stop_requests() -> io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let requested = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        requested.cancel();
        interrupt.recv().await;
        terminal::note("Interrupted again: exiting at once.");
        std::process::exit(Exit::Interrupted as i32);
    });
    Ok(stop)
}

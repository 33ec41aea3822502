//! `holdover task`: the main process of a container or a job that exists for one Runner, in an
//! `external` environment.

use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::marker::read_log;
use super::{Request, Site};
use crate::environment::{Fault, Place, Presence};

const POLL: Duration = Duration::from_millis(100);

impl Site {
    /// Launches the Runner that `request` describes and copies its log to stderr, until it exits or
    /// `stop` is cancelled. Then nothing is left of it.
    pub async fn run_task(&self, request: &[u8], stop: &CancellationToken) -> Result<(), Fault> {
        let Request::Launch(launch) = Request::parse(request)? else {
            return Err(Fault::new("the request is not a launch"));
        };
        let (place, mut copied) = (launch.place.clone(), 0);
        let process = match self.launch(*launch, Arc::new(|| true)).await {
            Presence::Alive(process) => process,
            Presence::Exited { diagnostics } => {
                self.terminate(&place, None, Duration::ZERO).await;
                return Err(Fault::new(format!("the Runner has exited. {diagnostics}")));
            }
            _ => return Err(Fault::new("another task has launched this Runner")),
        };
        while !process.has_exited() && !stop.is_cancelled() {
            // The Runner does not depend on there being a reader.
            let _ = copy_log(&place, &mut copied);
            stop.run_until_cancelled(tokio::time::sleep(POLL)).await;
        }
        let ended = self.terminate(&place, Some(process), Duration::ZERO).await;
        let _ = copy_log(&place, &mut copied);
        match ended {
            Presence::Removed => Ok(()),
            _ => Err(Fault::new("the Runner will not end")),
        }
    }
}

fn copy_log(place: &Place, copied: &mut u64) -> io::Result<()> {
    let mut log = read_log(place)?;
    // The Runner empties a log that has grown long.
    if log.metadata()?.len() < *copied {
        *copied = 0;
    }
    log.seek(io::SeekFrom::Start(*copied))?;
    let mut fresh = Vec::new();
    *copied += log.take(1 << 20).read_to_end(&mut fresh)? as u64;
    io::stderr().write_all(&fresh)
}

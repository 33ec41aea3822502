//! The driver for any machine whose `holdover` can be sent a [`Request`].

use std::time::Duration;

use async_trait::async_trait;

use super::redact::redact;
use crate::environment::site::{Reply, Request};
use crate::environment::{Driver, Fault, Launch, MayStart, Place, Presence, Process, Swept};

/// How requests get to that machine.
#[async_trait]
pub(super) trait Transport: Send + Sync {
    /// Hands a request's JSON to the machine, and gives its reply's.
    async fn exchange(&self, request: &str) -> Result<Vec<u8>, Fault>;
}

pub(super) struct RemoteDriver<T>(pub T);

impl<T: Transport> RemoteDriver<T> {
    async fn ask(&self, request: Request) -> Result<Reply, Fault> {
        let request = serde_json::to_string(&request).map_err(Fault::new)?;
        // Serde's message could quote the reply, which may hold an agent's stderr.
        match serde_json::from_slice(&self.0.exchange(&request).await?)
            .map_err(|_| unrecognized())?
        {
            Reply::Refused(problem) => Err(Fault::new(problem)),
            reply => Ok(reply),
        }
    }

    async fn presence(&self, request: Request) -> Result<Presence, Fault> {
        let Reply::Presence(presence) = self.ask(request).await? else {
            return Err(unrecognized());
        };
        Ok(presence)
    }
}

fn unrecognized() -> Fault {
    Fault::new("its reply is not one that this release of Holdover knows")
}

#[async_trait]
impl<T: Transport> Driver for RemoteDriver<T> {
    // A request that comes late is stopped by the markers on that machine.
    async fn launch(&self, launch: Launch, may_start: MayStart) -> Result<Presence, Fault> {
        if !may_start() {
            return Ok(Presence::Unknown);
        }
        // Only this request has secrets, and whatever carries it may quote it when it fails.
        let answer = self.presence(Request::Launch(Box::new(launch.clone()))).await;
        answer.map_err(|fault| Fault::new(redact(&fault.to_string(), launch.secrets())))
    }

    async fn verify(&self, place: &Place, known: Option<Process>) -> Result<Presence, Fault> {
        self.presence(Request::Verify { place: place.clone(), started: known.is_some() }).await
    }

    async fn terminate(
        &self,
        place: &Place,
        known: Option<Process>,
        patience: Duration,
    ) -> Result<Presence, Fault> {
        let (place, started) = (place.clone(), known.is_some());
        self.presence(Request::Terminate { place, started, patience }).await
    }

    async fn log(&self, place: &Place) -> Result<Option<String>, Fault> {
        let reply = self.ask(Request::Log { place: place.clone() }).await?;
        if let Reply::Log(text) = reply { Ok(text) } else { Err(unrecognized()) }
    }

    async fn sweep(&self, place: &Place, dry_run: bool) -> Result<Swept, Fault> {
        let reply = self.ask(Request::Sweep { place: place.clone(), dry_run }).await?;
        if let Reply::Swept(swept) = reply { Ok(swept) } else { Err(unrecognized()) }
    }
}

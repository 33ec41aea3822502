//! A driver for any machine to which a [`Request`] can be carried.

use std::time::Duration;

use async_trait::async_trait;

use super::request::{Reply, Request};
use super::{Driver, Fault, Launch, MayStart, Place, Presence, Process, Swept};

#[async_trait]
pub(crate) trait Courier: Send + Sync {
    /// Hands a request's JSON to the machine, and gives its reply's.
    async fn carry(&self, request: &str) -> Result<Vec<u8>, Fault>;
}

pub(crate) struct Remote<C>(pub C);

impl<C: Courier> Remote<C> {
    async fn ask(&self, request: Request) -> Result<Reply, Fault> {
        let request = serde_json::to_string(&request).map_err(Fault::new)?;
        // Serde's message could quote the reply, which may hold an agent's stderr.
        match serde_json::from_slice(&self.0.carry(&request).await?).map_err(|_| strange())? {
            Reply::Refused(problem) => Err(Fault::new(problem)),
            reply => Ok(reply),
        }
    }

    async fn presence(&self, request: Request) -> Result<Presence, Fault> {
        let Reply::Presence(presence) = self.ask(request).await? else { return Err(strange()) };
        Ok(presence)
    }
}

fn strange() -> Fault {
    Fault::new("its reply is not one that this release of Holdover knows")
}

#[async_trait]
impl<C: Courier> Driver for Remote<C> {
    // A request that comes late is stopped by the markers on that machine.
    async fn launch(&self, launch: Launch, may_start: MayStart) -> Result<Presence, Fault> {
        match may_start() {
            true => self.presence(Request::Launch(Box::new(launch))).await,
            false => Ok(Presence::Unknown),
        }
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
        if let Reply::Log(text) = reply { Ok(text) } else { Err(strange()) }
    }

    async fn sweep(&self, place: &Place, dry_run: bool) -> Result<Swept, Fault> {
        let reply = self.ask(Request::Sweep { place: place.clone(), dry_run }).await?;
        if let Reply::Swept(swept) = reply { Ok(swept) } else { Err(strange()) }
    }
}

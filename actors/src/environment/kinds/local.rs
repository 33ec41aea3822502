//! The `local` kind: Runners on the server's own machine.

use std::time::Duration;

use async_trait::async_trait;

use crate::environment::{Driver, Fault, Launch, MayStart, Place, Presence, Process, Site, Swept};

/// A Runner that another server has launched on another host is unknown to it.
pub(super) struct LocalDriver(pub Site);

impl LocalDriver {
    /// What `ask` finds, if `place` is on this host.
    async fn if_here(&self, place: &Place, ask: impl Future<Output = Presence>) -> Presence {
        if place.host == *self.0.host { ask.await } else { Presence::Unknown }
    }
}

#[async_trait]
impl Driver for LocalDriver {
    async fn launch(&self, launch: Launch, may_start: MayStart) -> Result<Presence, Fault> {
        let place = launch.place.clone();
        Ok(self.if_here(&place, self.0.launch(launch, may_start)).await)
    }

    async fn verify(&self, place: &Place, known: Option<Process>) -> Result<Presence, Fault> {
        Ok(self.if_here(place, self.0.verify(place, known)).await)
    }

    async fn terminate(
        &self,
        place: &Place,
        known: Option<Process>,
        patience: Duration,
    ) -> Result<Presence, Fault> {
        Ok(self.if_here(place, self.0.terminate(place, known, patience)).await)
    }

    async fn log(&self, place: &Place) -> Result<Option<String>, Fault> {
        self.0.log(place).await
    }

    async fn sweep(&self, place: &Place, dry_run: bool) -> Result<Swept, Fault> {
        Ok(self.0.sweep(place, dry_run).await)
    }
}

//! The thread on which the controller lives, so that it needs no particular runtime of the
//! application's, and nothing that the application blocks can cost a lease.

use std::future::pending;

use actix::System;
use holdover_actors::{Controller, ControllerOptions};
use holdover_config::ServerSettings;
use holdover_storage::{OpenError, Store, StoreOptions, wait_for_database};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::StartError;
use crate::api::announce;

/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// The requests to that thread, and its answers.
#[derive(Clone, Default)]
pub(crate) struct Engine {
    /// Asks for the graceful exit.
    pub stop: CancellationToken,
    /// The runs are handed over. Requests that are still on their way can be answered.
    pub stopped: CancellationToken,
    /// Drops everything where it stands, as the death of the process would.
    pub halt: CancellationToken,
    /// The thread has ended.
    pub halted: CancellationToken,
}

impl Engine {
    pub async fn start(
        &self,
        settings: ServerSettings,
        options: ControllerOptions,
    ) -> Result<Controller, StartError> {
        let (engine, (report, started)) = (self.clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name("holdover".into()).stack_size(STACK_BYTES);
        let body = move || {
            let _ends = [&engine.stopped, &engine.halted].map(CancellationToken::drop_guard_ref);
            let system = System::new();
            system.block_on(engine.halt.run_until_cancelled(engine.run(settings, options, report)));
            System::current().stop();
            let _ = system.run();
        };
        thread.spawn(body).map_err(|error| StartError::Controller(error.into()))?;
        started
            .await
            .map_err(|_| StartError::Controller("the controller's thread failed".into()))?
    }

    async fn run(
        &self,
        settings: ServerSettings,
        options: ControllerOptions,
        report: oneshot::Sender<Result<Controller, StartError>>,
    ) {
        let starting = async {
            let store = open_store(&settings).await?;
            Controller::start(store, options).await.map_err(StartError::Controller)
        };
        let controller = match starting.await {
            Ok(controller) => controller,
            Err(error) => return drop(report.send(Err(error))),
        };
        drop(report.send(Ok(controller.clone())));
        let exit = async {
            self.stop.cancelled().await;
            controller.shutdown().await;
        };
        tokio::join!(controller.deliver_webhooks(announce, &self.stop), exit);
        self.stopped.cancel();
        pending().await
    }
}

async fn open_store(settings: &ServerSettings) -> Result<Store, OpenError> {
    let url = settings.database_url.expose();
    let options = StoreOptions { schema: settings.schema.clone(), ..StoreOptions::default() };
    wait_for_database(async || Store::open(url, &settings.keys, options.clone()).await).await
}

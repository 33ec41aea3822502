//! Holdover inside an actix-web application.

mod builder;
mod engine;
mod program;
mod runs;
mod tool;

use std::io;
use std::sync::Arc;

use actix_web::dev::HttpServiceFactory;
use holdover_actors::ControllerOptions;
use holdover_config::ServerSettings;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::DropGuard;

pub(crate) use self::builder::Source;
pub use self::builder::{Builder, StartError};
use self::engine::Engine;
pub use self::program::Runner;
pub use self::runs::NewRun;
pub use self::tool::Tool;
use crate::api::{self, Api, Shared, TokenChecks};

/// One server of the group that shares a database. Clones are cheap, and are the same server.
///
/// Dropping the last one without a [`shutdown`](Self::shutdown) is like a crash: another server
/// takes its runs over.
#[derive(Clone)]
pub struct Holdover {
    pub(crate) api: Shared,
    pub(crate) engine: Engine,
    _halt_on_drop: Arc<DropGuard>,
}

impl Holdover {
    /// Begins the settings of a server whose agents work under `runner`.
    pub fn builder(runner: Runner) -> Builder {
        Builder::new(runner)
    }

    async fn start(
        settings: ServerSettings,
        options: ControllerOptions,
        prefix: String,
    ) -> Result<Self, StartError> {
        let engine = Engine::default();
        let _halt_on_drop = Arc::new(engine.halt.clone().drop_guard());
        let operator_token = settings.operator_token.clone();
        let controller = engine.start(settings, options).await?;
        let api = Shared::new(Api {
            operator_token,
            token_checks: TokenChecks::new(controller.revocations()),
            controller,
            closing: engine.stopped.clone(),
            prefix,
            document: Default::default(),
            audience: Default::default(),
        });
        Ok(Self { api, engine, _halt_on_drop })
    }

    /// The HTTP API, the console and the Runners' socket, under the prefix, for `App::service`.
    ///
    /// These routes check their own tokens. Middleware that wants a login must let them through.
    pub fn routes(&self) -> impl HttpServiceFactory + use<> {
        api::scope(self.api.clone()).app_data(self.clone()).wrap(api::cors(&self.api))
    }

    /// Turns unready, hands every run over, lets tool calls under way finish, and ends its streams.
    /// Runners go on. Await it before the HTTP server stops, which would otherwise wait for them.
    pub async fn shutdown(&self) {
        self.engine.stop.cancel();
        self.engine.stopped.cancelled().await;
    }

    /// For `HttpServer::shutdown_signal`: after a SIGTERM or SIGINT, Holdover
    /// [shuts down](Self::shutdown), and then the HTTP server does.
    pub fn shutdown_on_signal(&self) -> io::Result<impl Future<Output = ()> + Send + use<>> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let holdover = self.clone();
        Ok(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            holdover.shutdown().await;
        })
    }
}

//! A whole server: store, controller and HTTP listener.

use std::io;
use std::time::{Duration, Instant};

use actix_web::dev::ServerHandle;
use actix_web::web;
use holdover_actors::{Controller, ControllerOptions};
use holdover_config::{Config, ServerSettings};
use holdover_storage::{OpenError, Store, StoreOptions};
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::api::Api;
use crate::{http, listener};

/// A database that is started together with its servers may be a little behind them.
const DATABASE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Database(#[from] OpenError),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error("{0}")]
    Controller(Box<dyn std::error::Error + Send + Sync>),
}

pub struct Server {
    controller: Controller,
    http: ServerHandle,
    closing: CancellationToken,
    url: Url,
}

impl Server {
    /// Returns once the server listens and takes runs. Call it inside an actix `System`. It installs
    /// no signal handlers.
    ///
    /// `runner_command` is the program and arguments that start the built-in Runner.
    pub async fn start(
        settings: ServerSettings,
        config: Config,
        runner_command: Vec<String>,
    ) -> Result<Self, StartError> {
        let store = open_store(&settings).await?;
        let cannot_listen = |cause| StartError::Listen { address: settings.listen.clone(), cause };
        let socket = listener::bind(&settings.listen).map_err(cannot_listen)?;
        let address = socket.local_addr().map_err(cannot_listen)?;
        let url = listener::local_url(address);

        let options = ControllerOptions {
            config,
            public_url: settings.public_url.unwrap_or_else(|| url.clone()),
            advertise_url: settings.advertise_url.unwrap_or_else(|| listener::network_url(address)),
            runner_command,
        };
        let controller = Controller::start(store, options).await.map_err(StartError::Controller)?;
        let closing = CancellationToken::new();
        let api = web::Data::new(Api {
            controller: controller.clone(),
            operator_token: settings.operator_token,
            closing: closing.clone(),
        });
        let server = http::serve(socket, api).map_err(cannot_listen)?;
        let http = server.handle();
        actix::spawn(server);
        Ok(Self { controller, http, closing, url })
    }

    /// This server's own address.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Hands every run over, lets tool calls under way finish, and stops listening.
    pub async fn shutdown(self) {
        self.controller.shutdown().await;
        self.closing.cancel();
        self.http.stop(true).await;
    }
}

async fn open_store(settings: &ServerSettings) -> Result<Store, OpenError> {
    let began = Instant::now();
    loop {
        let url = settings.database_url.expose();
        let options = StoreOptions { schema: settings.schema.clone(), ..StoreOptions::default() };
        match Store::open(url, &settings.keys, options).await {
            Err(error) if error.is_transient() && began.elapsed() < DATABASE_PATIENCE => {
                tracing::warn!(%error, "waiting for the database");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            opened => return opened,
        }
    }
}

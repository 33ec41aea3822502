//! A whole server: Holdover, embedded in an application that has no routes of its own.

use actix_web::dev::ServerHandle;
use holdover_config::{Config, ServerSettings};
use url::Url;

use crate::embed::Source;
use crate::tls::Tls;
use crate::{Holdover, Runner, StartError, http, listener};

pub struct Server {
    holdover: Holdover,
    http: ServerHandle,
    url: Url,
}

impl Server {
    /// Returns once the server listens and takes runs. Call it inside an actix `System`. It installs
    /// no signal handlers.
    ///
    /// `runner_command` is the program and arguments that start the built-in Runner.
    pub async fn start(
        mut settings: ServerSettings,
        config: Config,
        runner_command: Vec<String>,
    ) -> Result<Self, StartError> {
        let listen = settings.listen.clone();
        let cannot_listen = |cause| StartError::Listen { address: listen.clone(), cause };
        let socket = listener::bind(&listen).map_err(cannot_listen)?;
        let address = socket.local_addr().map_err(cannot_listen)?;
        let tls = settings.tls.as_ref().map(Tls::new).transpose();
        let tls = tls.map_err(|error| StartError::Tls(error.into()))?;
        if tls.is_some() {
            settings.advertise_url.get_or_insert_with(|| listener::secure_url(address));
        }

        let mut builder = Holdover::builder(Runner::command(runner_command));
        (builder.settings, builder.source) = (Some(settings), Source::Read(config.into()));
        let holdover = builder.start(address).await?;
        let (mounted, closing) = (holdover.clone(), holdover.api.closing.clone());
        let server =
            http::serve(socket, tls, closing, move |app| _ = app.service(mounted.routes()));
        let server = server.map_err(cannot_listen)?;
        let http = server.handle();
        actix::spawn(server);
        Ok(Self { holdover, http, url: listener::local_url(address) })
    }

    /// Where a client on this machine reaches it, which needs no TLS.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Hands every run over, lets tool calls under way finish, and stops listening.
    pub async fn shutdown(self) {
        self.holdover.shutdown().await;
        self.http.stop(true).await;
    }
}

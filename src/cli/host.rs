//! `holdover host`: launches Runners for servers. It keeps no state, so it can be restarted.

use actix_web::http::header::AUTHORIZATION;
use actix_web::web::{self, Data, Payload, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};
use anyhow::{Context, Result};
use clap::Args;
use holdover::http::{self, Tls};
use holdover_actors::environment::{MAX_REQUEST_BYTES, SITE_PATH, Site};
use holdover_config::environment::HOST_TOKEN;
use holdover_config::{TlsIdentity, listen_address, process_variable, trimmed_variable};
use subtle::ConstantTimeEq;

use super::{Exit, serve, signals, site, terminal};

const DEFAULT_LISTEN: &str = "127.0.0.1:7421";
/// Whoever has the token can run any command here, and nothing limits guesses.
const SHORTEST_TOKEN: usize = 16;

#[derive(Args)]
#[command(after_help = "Set HOLDOVER_HOST_TOKEN to the same value here and on the servers.")]
pub struct Host {
    /// Where to listen [default: HOLDOVER_LISTEN, all interfaces on PORT, or 127.0.0.1:7421]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
}

struct Service {
    site: Site,
    /// The whole of the header that a server sends.
    authorization: String,
}

impl Host {
    pub fn run(self) -> Result<Exit> {
        let site = site::here()?;
        serve::prepare_process()?;
        let token = trimmed_variable(&process_variable, HOST_TOKEN);
        let token =
            token.filter(|token| token.chars().count() >= SHORTEST_TOKEN).with_context(|| {
                format!(
                    "{HOST_TOKEN} must have at least {SHORTEST_TOKEN} characters. \
                 `holdover keygen` prints a value that will do"
                )
            })?;
        let service = Data::new(Service { site, authorization: format!("Bearer {token}") });
        let tls = TlsIdentity::from_variables(&process_variable)?.as_ref().map(Tls::new);
        let tls = tls.transpose().context("cannot use HOLDOVER_TLS_CERT with HOLDOVER_TLS_KEY")?;
        let listen = self.listen.or(listen_address(&process_variable)?);
        let listen = listen.as_deref().unwrap_or(DEFAULT_LISTEN);
        let socket = http::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
        let address = socket.local_addr()?;

        actix::System::new().block_on(async {
            let stop = signals::stop_requests()?;
            let routes = move |routes: &mut ServiceConfig| {
                routes.app_data(service.clone()).route(SITE_PATH, web::post().to(answer));
                routes.route("/healthz", web::to(HttpResponse::Ok));
            };
            let server = http::serve(socket, tls, stop.clone(), routes)?;
            let handle = server.handle();
            actix::spawn(server);
            // A closed stdout must not stop a service.
            let _ = terminal::say(format_args!("Launching Runners for servers, on {address}"));
            stop.cancelled().await;
            handle.stop(true).await;
            Ok(Exit::Success)
        })
    }
}

/// The body is read only once the token is known to be right.
async fn answer(service: Data<Service>, request: HttpRequest, body: Payload) -> HttpResponse {
    let given = request.headers().get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
    if !bool::from(given.ct_eq(service.authorization.as_bytes())) {
        return HttpResponse::Unauthorized().finish();
    }
    let request = match body.to_bytes_limited(MAX_REQUEST_BYTES).await {
        Ok(Ok(request)) => request,
        Ok(Err(_)) => return HttpResponse::BadRequest().finish(),
        Err(_) => return HttpResponse::PayloadTooLarge().finish(),
    };
    // It is seen through even if the server that asked dies.
    match actix::spawn(async move { service.site.answer(&request).await }).await {
        Ok(reply) => HttpResponse::Ok().content_type("application/json").body(reply),
        Err(_) => HttpResponse::InternalServerError().finish(),
    }
}

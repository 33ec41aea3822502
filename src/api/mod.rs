//! The HTTP API. Handlers check who is asking and shape the reply; the controller decides.

mod auth;
mod companies;
mod decisions;
mod events;
mod input;
mod links;
mod problem;
mod runs;
mod secrets;
mod servers;
mod upkeep;
mod view;

use actix_web::web::{self, ServiceConfig, delete, get, post, put, resource};
use actix_web::{HttpRequest, HttpResponse, Resource};
use holdover_actors::{Controller, PEER_PATH};
use holdover_config::Secret;
use holdover_protocol::CONNECT_PATH;
use holdover_storage::{StorageError, Store};
use tokio_util::sync::CancellationToken;

use self::problem::{Code, Problem};

pub(crate) struct Api {
    pub controller: Controller,
    pub operator_token: Secret,
    /// Ends the streams that would keep the listener from stopping.
    pub closing: CancellationToken,
}

type Shared = web::Data<Api>;
type Reply = Result<HttpResponse, Problem>;

impl Api {
    /// Refuses at once while the database is known to be away, rather than queue for it.
    fn store(&self) -> Result<&Store, StorageError> {
        match self.controller.server() {
            Some(_) => Ok(self.controller.store()),
            // One that is exiting has given up its lease, and still answers what is on its way.
            None if self.controller.is_draining() => Ok(self.controller.store()),
            None => Err(StorageError::Unavailable("this server has lost its connection".into())),
        }
    }
}

pub(crate) fn routes(app: &mut ServiceConfig) {
    let at = |path: &str| -> Resource { resource(path).default_service(web::to(wrong_method)) };
    let run = |path: &str| at(&format!("/v1/runs/{{run}}{path}"));
    let admin = |path: &str| at(&format!("/v1/admin/{path}"));
    input::configure(app);
    app.service(
        [
            at("/healthz").route(get().to(servers::health)).route(web::head().to(servers::health)),
            at("/readyz").route(get().to(servers::ready)).route(web::head().to(servers::ready)),
            at("/v1/runs").route(get().to(runs::list)).route(post().to(runs::start)),
            at("/v1/runs/stop").route(post().to(runs::stop_many)),
            run("").route(get().to(runs::show)),
            run("/events").route(get().to(events::follow)),
            run("/transcript").route(get().to(events::transcript)),
            run("/calls").route(get().to(runs::calls)),
            run("/usage").route(get().to(runs::usage)),
            run("/stop").route(post().to(runs::stop)),
            run("/steer").route(post().to(runs::steer)),
            run("/resolve").route(post().to(runs::resolve)),
            at("/v1/tasks/reset").route(post().to(runs::reset_task)),
            at("/v1/decisions").route(get().to(decisions::list)),
            at("/v1/decisions/{id}")
                .route(get().to(decisions::show))
                .route(post().to(decisions::answer)),
            admin("tokens")
                .route(get().to(companies::tokens))
                .route(post().to(companies::create_token)),
            admin("tokens/{id}").route(delete().to(companies::revoke_token)),
            admin("pauses")
                .route(get().to(companies::pauses))
                .route(post().to(companies::pause))
                .route(delete().to(companies::lift_pause)),
            admin("companies/{company}").route(get().to(companies::show)),
            admin("companies/{company}/budget").route(put().to(companies::set_budget)),
            admin("companies/{company}/secrets").route(get().to(secrets::list)),
            admin("companies/{company}/secrets/{name}")
                .route(put().to(secrets::set))
                .route(delete().to(secrets::delete)),
            admin("servers").route(get().to(servers::list)),
            admin("drain").route(post().to(servers::drain)).route(delete().to(servers::resume)),
            admin("readiness").route(get().to(upkeep::readiness)),
            admin("prune").route(post().to(upkeep::prune)),
            admin("keys").route(get().to(upkeep::keys)),
            admin("keys/switch").route(post().to(upkeep::switch_key)),
            admin("keys/rewrap").route(post().to(upkeep::rewrap)),
            admin("imports").route(post().to(upkeep::import)),
            // What a Runner dials whose Paperclip controller had a listener of its own.
            at("/durableRecovery/connect").route(get().to(links::runner)),
            at(&format!("{CONNECT_PATH}/{{run}}")).route(get().to(links::runner)),
            at(&format!("{PEER_PATH}/{{server}}/link")).route(get().to(links::peer)),
            at(&format!("{PEER_PATH}/{{server}}/runs/{{run}}")).route(get().to(links::relay)),
        ]
        .into_iter()
        .collect::<Vec<_>>(),
    )
    .default_service(web::to(async || Reply::Err(Problem::not_found("route"))));
}

async fn wrong_method(request: HttpRequest) -> Reply {
    Err(Problem::new(
        Code::MethodNotAllowed,
        format!("This route does not take {}.", request.method()),
    ))
}

//! The HTTP API. Handlers check who is asking and shape the reply; the controller decides.

mod agents;
mod audience;
mod auth;
mod companies;
mod controls;
mod decisions;
mod event_schema;
mod events;
mod goals;
mod idempotency;
mod input;
mod metrics;
mod openapi;
mod operation;
mod peers;
mod problem;
mod routes;
mod runner_log;
mod runner_socket;
mod runs;
mod secrets;
mod servers;
mod token_checks;
mod transcript;
mod upkeep;
mod view;
mod viewer;
mod webhooks;

use std::sync::OnceLock;

use actix_cors::Cors;
use actix_web::http::header;
use actix_web::middleware::Condition;
use actix_web::web::{self, Bytes, Redirect, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse, ResponseError, Scope};
use holdover_actors::Controller;
use holdover_config::Secret;
use holdover_storage::{StorageError, Store};
use tokio_util::sync::CancellationToken;

use self::audience::Audience;
pub(crate) use self::auth::{Caller, bearer};
pub(crate) use self::idempotency::checked as checked_idempotency_key;
pub(crate) use self::input::parse;
pub use self::problem::{Code, Problem};
pub(crate) use self::token_checks::TokenChecks;
pub use self::view::{CountsView, HoldView, RunView, UsageView};
pub use self::viewer::ViewToken;
pub(crate) use self::webhooks::announce;

pub(crate) struct Api {
    pub controller: Controller,
    pub operator_token: Secret,
    /// Ends the streams that would keep the listener from stopping.
    pub closing: CancellationToken,
    /// Empty, or the path that everything is under, with no slash at its end.
    pub prefix: String,
    /// The OpenAPI document, once it has been asked for.
    pub document: OnceLock<Bytes>,
    pub audience: Audience,
    pub token_checks: TokenChecks,
}

pub(crate) type Shared = web::Data<Api>;
pub(crate) type Reply = Result<HttpResponse, Problem>;

impl Api {
    /// Refuses at once while the database is known to be away, rather than queue for it.
    pub fn store(&self) -> Result<&Store, StorageError> {
        match self.controller.server() {
            Some(_) => Ok(self.controller.store()),
            // One that is exiting has given up its lease, and still answers what is on its way.
            None if self.controller.is_draining() => Ok(self.controller.store()),
            None => Err(StorageError::Unavailable("this server has lost its connection".into())),
        }
    }

    /// The same check, before a request that reaches the database through the controller.
    fn require_database(&self) -> Result<(), StorageError> {
        self.store().map(drop)
    }
}

/// 204, or 404 if the `what` that the request names was not found.
fn no_content_if(found: bool, what: &str) -> Reply {
    found.then(|| HttpResponse::NoContent().finish()).ok_or_else(|| Problem::not_found(what))
}

pub(crate) fn scope(api: Shared) -> Scope {
    web::scope(&api.prefix)
        .app_data(api.clone())
        .configure(input::configure)
        .configure(resources)
        .configure(crate::console::routes)
        .route("", web::get().to(to_console))
        .default_service(web::to(async || Reply::Err(Problem::not_found("route"))))
}

/// From the prefix without its slash. The address is relative, since a proxy may have stripped more.
async fn to_console(api: Shared) -> Redirect {
    let last_segment = api.prefix.rsplit('/').next().unwrap_or_default();
    Redirect::to(format!("./{last_segment}/console/"))
}

/// Never with credentials: a page proves itself with a token, and gets nothing by its cookies.
pub(crate) fn cors(api: &Api) -> Condition<Cors> {
    let origins = &api.controller.config().allowed_origins;
    let cors = Cors::default()
        .allow_any_method()
        .allowed_headers(["authorization", "content-type", "idempotency-key", "last-event-id"])
        .expose_headers([header::LOCATION, header::RETRY_AFTER])
        .max_age(3600);
    let cors = origins.iter().fold(cors, |cors, origin| cors.allowed_origin(origin));
    Condition::new(!origins.is_empty(), cors)
}

/// One resource for each path, so that a wrong method is told which ones the path takes.
fn resources(app: &mut ServiceConfig) {
    let mut operations: Vec<_> = routes::table().into_iter().flat_map(|(_, it)| it).collect();
    while let Some(path) = operations.first().map(|first| first.path.clone()) {
        let here: Vec<_> = operations.extract_if(.., |it| it.path == path).collect();
        let allowed = Vec::from_iter(here.iter().map(|it| it.method.as_str())).join(", ");
        let refuse =
            move |request: HttpRequest| std::future::ready(wrong_method(&request, &allowed));
        let resource = web::resource(path).default_service(web::to(refuse));
        app.service(here.into_iter().fold(resource, |resource, it| resource.route(it.route)));
    }
}

fn wrong_method(request: &HttpRequest, allowed: &str) -> HttpResponse {
    let detail = format!("This route does not take {}.", request.method());
    let mut response = Problem::new(Code::MethodNotAllowed, detail).error_response();
    let allowed = allowed.parse().expect("a method's name is fit for a header");
    response.headers_mut().insert(header::ALLOW, allowed);
    response
}

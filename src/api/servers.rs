//! Health, readiness and draining.

use actix_web::HttpResponse;
use actix_web::http::Method;
use actix_web::web::Path;
use holdover_actors::FleetError;
use holdover_storage::{RELEASE, ServerId, ServerRecord};
use schemars::JsonSchema;
use serde::Serialize;

use super::auth::Operator;
use super::problem::{Code, Problem};
use super::{Reply, Shared};

#[derive(Serialize, JsonSchema)]
pub(super) struct Health {
    version: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Ready {
    server: Option<ServerId>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Servers {
    servers: Vec<ServerRecord>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ServerMode")]
pub(super) struct Mode {
    server: Option<ServerId>,
    draining: bool,
}

pub(super) async fn health() -> HttpResponse {
    HttpResponse::Ok().json(Health { version: RELEASE })
}

/// Load balancers ask all the time, so this sends no SQL.
pub(super) async fn ready(api: Shared) -> Reply {
    if api.controller.is_draining() {
        return Err(Problem::new(Code::Draining, "This server is draining."));
    }
    api.require_database()?;
    Ok(HttpResponse::Ok().json(Ready { server: api.controller.server() }))
}

pub(super) async fn list(api: Shared, _: Operator) -> Reply {
    Ok(HttpResponse::Ok().json(Servers { servers: api.store()?.servers().await? }))
}

pub(super) async fn drain(api: Shared, _: Operator) -> Reply {
    set_draining(&api, true).await
}

pub(super) async fn resume(api: Shared, _: Operator) -> Reply {
    set_draining(&api, false).await
}

/// Drains a server by its id, through any other. `POST` begins the drain and `DELETE` ends it.
pub(super) async fn drain_by_id(
    api: Shared,
    _: Operator,
    method: Method,
    server: Path<ServerId>,
) -> Reply {
    api.require_database()?;
    match api.controller.set_draining_of(*server, method == Method::POST).await {
        Ok(()) => Ok(HttpResponse::NoContent().finish()),
        Err(FleetError::Storage(error)) => Err(error.into()),
        Err(error @ FleetError::Unknown) => Err(Problem::new(Code::NotFound, error)),
        Err(error @ FleetError::Unconfirmed(_)) => Err(Problem::new(Code::PeerUnreachable, error)),
    }
}

async fn set_draining(api: &Shared, draining: bool) -> Reply {
    let controller = &api.controller;
    controller.set_draining(draining).await?;
    let (server, draining) = (controller.server(), controller.is_draining());
    Ok(HttpResponse::Ok().json(Mode { server, draining }))
}

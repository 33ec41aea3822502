//! Health, readiness and draining.

use actix_web::HttpResponse;
use serde_json::json;

use super::auth::Operator;
use super::problem::{Code, Problem};
use super::{Reply, Shared};

pub(super) async fn health() -> HttpResponse {
    HttpResponse::Ok().json(json!({ "version": holdover_storage::RELEASE }))
}

/// Load balancers ask all the time, so this sends no SQL.
pub(super) async fn ready(api: Shared) -> Reply {
    if api.controller.is_draining() {
        return Err(Problem::new(Code::Draining, "This server is draining."));
    }
    api.store()?;
    Ok(HttpResponse::Ok().json(json!({ "server": api.controller.server() })))
}

pub(super) async fn list(api: Shared, _: Operator) -> Reply {
    Ok(HttpResponse::Ok().json(json!({ "servers": api.store()?.servers().await? })))
}

pub(super) async fn drain(api: Shared, _: Operator) -> Reply {
    set_draining(&api, true).await
}

pub(super) async fn resume(api: Shared, _: Operator) -> Reply {
    set_draining(&api, false).await
}

async fn set_draining(api: &Shared, draining: bool) -> Reply {
    let controller = &api.controller;
    controller.set_draining(draining).await?;
    let (server, draining) = (controller.server(), controller.is_draining());
    Ok(HttpResponse::Ok().json(json!({ "server": server, "draining": draining })))
}

//! Draining a server by its id, through any other. `POST` begins a drain and `DELETE` ends it.

use actix_web::http::Method;
use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse};
use holdover_actors::FleetError;
use holdover_storage::ServerId;

use super::auth::Operator;
use super::links::admit_peer;
use super::problem::{Code, Problem};
use super::{Reply, Shared};

pub(super) async fn set(api: Shared, _: Operator, method: Method, server: Path<ServerId>) -> Reply {
    api.store()?;
    match api.controller.set_draining_of(*server, method == Method::POST).await {
        Ok(()) => Ok(HttpResponse::NoContent().finish()),
        Err(FleetError::Storage(error)) => Err(error.into()),
        Err(error @ FleetError::Unknown) => Err(Problem::new(Code::NotFound, error)),
        Err(error @ FleetError::Unconfirmed(_)) => Err(Problem::new(Code::PeerUnreachable, error)),
    }
}

pub(super) async fn set_own(api: Shared, request: HttpRequest, server: Path<ServerId>) -> Reply {
    admit_peer(&api, &request, *server)?;
    api.controller.set_draining(request.method() == Method::POST).await?;
    Ok(HttpResponse::NoContent().finish())
}

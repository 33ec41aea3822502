//! Where Runners dial. They have no API token, and prove themselves inside the socket.

use actix_web::HttpRequest;
use actix_web::web::{Path, Payload};
use holdover_storage::RunId;

use super::problem::{Code, Problem};
use super::{Reply, Shared};

pub(super) async fn upgrade(
    api: Shared,
    request: HttpRequest,
    run: Option<Path<RunId>>,
    body: Payload,
) -> Reply {
    api.require_database()?;
    let run = run.map(Path::into_inner);
    let greeter = api.controller.greeter(run).await;
    let busy = if api.controller.is_draining() { Code::Draining } else { Code::AtCapacity };
    let greeter = greeter.ok_or_else(|| Problem::new(busy, "This server takes no Runner now."))?;
    let (response, session, stream) = actix_ws::handle(&request, body).map_err(Problem::invalid)?;
    match crate::http::take_upgraded(&request, &response).await {
        Some(Ok(socket)) => drop(actix::spawn(greeter.serve_own(run, socket))),
        Some(Err(error)) => tracing::debug!(?run, %error, "a Runner left before its upgrade"),
        None => drop(actix::spawn(greeter.serve(run, session, stream))),
    }
    Ok(response)
}

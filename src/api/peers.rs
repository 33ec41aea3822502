//! The routes that other servers use, with a credential that they derive from the key.

use std::convert::Infallible;
use std::future::ready;

use actix_web::http::Method;
use actix_web::web::{Bytes, Path, Query};
use actix_web::{HttpRequest, HttpResponse};
use futures::{StreamExt, stream};
use holdover_actors::HEARTBEAT;
use holdover_actors::log::{Follow, Update};
use holdover_storage::{RunId, ServerId};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::auth::{Caller, bearer};
use super::events::with_heartbeat;
use super::problem::{Code, Problem};
use super::{Api, Reply, Shared, input};

/// Gives a token that is cancelled when the boot that the peer means has ended.
fn admit_peer(
    api: &Api,
    request: &HttpRequest,
    server: ServerId,
) -> Result<CancellationToken, Problem> {
    if !bearer(request).is_some_and(|credential| api.controller.is_peer(server, credential)) {
        return Err(Problem::new(
            Code::Unauthorized,
            "This route is for servers that share the key.",
        ));
    }
    let lifetime = api.controller.lifetime_of(server);
    lifetime.ok_or_else(|| Problem::new(Code::Gone, "That server is not at this address."))
}

/// Says nothing, for as long as this boot lasts. Its end is the message.
pub(super) async fn link(api: Shared, request: HttpRequest, server: Path<ServerId>) -> Reply {
    let lifetime = admit_peer(&api, &request, *server)?;
    let open = stream::once(ready(Ok::<_, Infallible>(Bytes::from("\n")))).chain(stream::pending());
    Ok(HttpResponse::Ok().streaming(open.take_until(lifetime.cancelled_owned())))
}

#[derive(Deserialize, schemars::JsonSchema)]
pub(super) struct RelayQuery {
    after: String,
    live: bool,
}

/// A run's entries for another server's viewer, as lines of JSON.
pub(super) async fn relay(
    api: Shared,
    request: HttpRequest,
    path: Path<(ServerId, RunId)>,
    query: Query<RelayQuery>,
) -> Reply {
    let (server, run) = *path;
    let lifetime = admit_peer(&api, &request, server)?;
    let record = api.store()?.run(run, None).await?.ok_or_else(|| Problem::not_found("run"))?;
    let after = input::cursor(Some(&query.after))?.unwrap_or_default();
    let updates = api.controller.follow(record, Follow { after, live: query.live, as_owner: true });
    let lines = updates.filter_map(async |update| match update {
        Ok(Update::Entries(entries)) => {
            serde_json::to_string(&entries).ok().map(|line| line + "\n")
        }
        Ok(Update::End(_)) | Err(_) => None,
    });
    let lines = with_heartbeat(lines, "\n", HEARTBEAT);
    Ok(HttpResponse::Ok().streaming(lines.take_until(lifetime.cancelled_owned())))
}

/// The log of a run's local Runner, if it is on this server's disk.
pub(super) async fn runner_log(
    api: Shared,
    request: HttpRequest,
    path: Path<(ServerId, RunId)>,
) -> Reply {
    let (server, run) = *path;
    admit_peer(&api, &request, server)?;
    let log = api.controller.runner_log_here(&Caller::Operator.run(&api, run).await?).await;
    Ok(HttpResponse::Ok().body(log.ok().flatten().ok_or_else(|| Problem::not_found("log"))?))
}

pub(super) async fn recent(api: Shared, request: HttpRequest, server: Path<ServerId>) -> Reply {
    admit_peer(&api, &request, *server)?;
    Ok(HttpResponse::Ok().json(api.controller.recent()))
}

/// `POST` begins a drain and `DELETE` ends it.
pub(super) async fn drain(api: Shared, request: HttpRequest, server: Path<ServerId>) -> Reply {
    admit_peer(&api, &request, *server)?;
    api.controller.set_draining(request.method() == Method::POST).await?;
    Ok(HttpResponse::NoContent().finish())
}

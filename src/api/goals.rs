//! The goal of a run's session.

use std::pin::pin;

use actix_web::web::{Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use futures::TryStreamExt;
use holdover_actors::log::{Body, Cursor, Mark};
use holdover_protocol::goal::Goal;
use holdover_storage::RunId;
use schemars::JsonSchema;
use serde::Serialize;

use super::auth::Caller;
use super::view::RunView;
use super::{Reply, Shared, idempotency, input};

#[derive(Serialize, JsonSchema)]
pub(super) struct LatestGoal {
    goal: Option<Goal>,
}

pub(super) async fn show(api: Shared, caller: Caller, run: Path<RunId>) -> Reply {
    let mut pages = pin!(api.log_so_far(caller.run(&api, *run).await?, Cursor::default()));
    let mut latest = LatestGoal { goal: None };
    while let Some(entries) = pages.try_next().await? {
        for entry in entries {
            if let Body::Mark { mark: Mark::Goal { goal }, .. } = entry.body {
                latest.goal = goal;
            }
        }
    }
    Ok(HttpResponse::Ok().json(latest))
}

pub(super) async fn change(
    api: Shared,
    caller: Caller,
    request: HttpRequest,
    run: Path<RunId>,
    body: Payload,
) -> Reply {
    let record = caller.run(&api, *run).await?;
    let change = input::body(body).await?;
    api.controller.change_goal(&record, change, idempotency::key(&request)?).await?;
    Ok(HttpResponse::Accepted().json(RunView::from(record)))
}

//! The goal of a run's session.

use std::pin::pin;

use actix_web::HttpResponse;
use actix_web::web::{Path, Payload};
use futures::TryStreamExt;
use holdover_actors::log::{Body, Cursor, Follow, Mark, Update};
use holdover_protocol::goal::Goal;
use holdover_storage::RunId;
use schemars::JsonSchema;
use serde::Serialize;

use super::auth::Caller;
use super::view::RunView;
use super::{Reply, Shared, input};

#[derive(Serialize, JsonSchema)]
pub(super) struct LatestGoal {
    goal: Option<Goal>,
}

pub(super) async fn show(api: Shared, caller: Caller, run: Path<RunId>) -> Reply {
    let so_far = Follow { after: Cursor::default(), live: false, as_owner: false };
    let mut updates = pin!(api.controller.follow(caller.run(&api, *run).await?, so_far));
    let mut latest = LatestGoal { goal: None };
    while let Some(Update::Entries(entries)) = updates.try_next().await? {
        for entry in entries {
            if let Body::Mark { mark: Mark::Goal { goal }, .. } = entry.body {
                latest.goal = goal;
            }
        }
    }
    Ok(HttpResponse::Ok().json(latest))
}

pub(super) async fn change(api: Shared, caller: Caller, run: Path<RunId>, body: Payload) -> Reply {
    let record = caller.run(&api, *run).await?;
    api.controller.change_goal(&record, input::body(body).await?).await?;
    Ok(HttpResponse::Accepted().json(RunView::from(record)))
}

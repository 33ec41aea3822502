//! A Runner's own log, with its agent's stderr.

use actix_web::HttpResponse;
use actix_web::web::Path;
use holdover_storage::RunId;
use schemars::JsonSchema;
use serde::Serialize;

use super::auth::{Caller, Operator};
use super::problem::{Code, Problem};
use super::{Reply, Shared};

#[derive(Serialize, JsonSchema)]
pub(super) struct RunnerLog {
    /// The last 256 KiB.
    text: String,
}

pub(super) async fn show(api: Shared, _: Operator, run: Path<RunId>) -> Reply {
    let text = api.controller.runner_log(&Caller::Operator.run(&api, *run).await?).await;
    let text = text.map_err(|fault| Problem::new(Code::EnvironmentUnreachable, fault))?;
    Ok(HttpResponse::Ok().json(RunnerLog { text: text.ok_or_else(|| Problem::not_found("log"))? }))
}

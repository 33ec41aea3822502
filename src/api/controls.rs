//! Stopping, steering and resolving runs, and resetting tasks.

use actix_web::http::StatusCode;
use actix_web::web::{Path, Payload};
use actix_web::{HttpRequest, HttpResponse};
use holdover_actors::hold::Action;
use holdover_config::Name;
use holdover_config::schema::Time;
use holdover_storage::{RunFilter, RunId, StopRequest};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::auth::Caller;
use super::input::{self, Reason};
use super::problem::Problem;
use super::runs::{StatusWord, filter};
use super::view::RunView;
use super::{Api, Reply, Shared, idempotency, no_content_if};

async fn reply(api: &Api, caller: &Caller, status: StatusCode, run: RunId) -> Reply {
    Ok(HttpResponse::build(status).json(RunView::from(caller.run(api, run).await?)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct StopRun {
    /// End the agent at once, rather than ask it first.
    #[serde(default)]
    force: bool,
    reason: Option<Reason>,
}

pub(super) async fn stop(api: Shared, caller: Caller, run: Path<RunId>, body: Payload) -> Reply {
    let StopRun { force, reason } = input::body(body).await?;
    let request = StopRequest { by: caller.name(), reason: input::reason(reason)?, force };
    let requested =
        api.store()?.request_stop(&RunFilter::one(*run, caller.scope()), &request).await?;
    let status = if requested > 0 { StatusCode::ACCEPTED } else { StatusCode::OK };
    reply(&api, &caller, status, *run).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("anyOf" = [
    input::given("company"), input::given("agent"), input::given("task"), input::given("status"),
    { "required": ["all"], "properties": { "all": { "const": true } } },
]))]
pub(super) struct StopRuns {
    company: Option<Name>,
    agent: Option<Name>,
    task: Option<Name>,
    status: Option<StatusWord>,
    /// Needed if there is no filter.
    #[serde(default)]
    all: bool,
    #[serde(default)]
    force: bool,
    reason: Option<Reason>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Stopping {
    requested: usize,
}

pub(super) async fn stop_many(api: Shared, caller: Caller, body: Payload) -> Reply {
    let StopRuns { company, agent, task, status, all, force, reason } = input::body(body).await?;
    let names = [company, agent, task];
    if !all && status.is_none() && names.iter().all(Option::is_none) {
        return Err(Problem::invalid("Give a filter, or \"all\": true to stop every run."));
    }
    let filter = filter(&caller, names, status)?;
    let request = StopRequest { by: caller.name(), reason: input::reason(reason)?, force };
    let requested = api.store()?.request_stop(&filter, &request).await?;
    Ok(HttpResponse::Accepted().json(Stopping { requested }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Steer {
    #[schemars(pattern(r"\S"))]
    text: String,
}

pub(super) async fn steer(
    api: Shared,
    caller: Caller,
    request: HttpRequest,
    run: Path<RunId>,
    body: Payload,
) -> Reply {
    let record = caller.run(&api, *run).await?;
    let Steer { text } = input::body(body).await?;
    api.controller.steer(&record, text, idempotency::key(&request)?).await?;
    Ok(HttpResponse::Accepted().json(RunView::from(record)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolution {
    /// One of the hold's `actions`.
    action: Action,
    /// With `happened`: the result that the agent gets.
    result: Option<Value>,
    /// The `since` of the hold that is meant. Any other hold is then left as it is. It is needed
    /// to say `happened`, or `not_happened`, for the second time on one run.
    #[schemars(with = "Option<Time>")]
    since: Option<Timestamp>,
}

pub(super) async fn resolve(api: Shared, caller: Caller, run: Path<RunId>, body: Payload) -> Reply {
    let record = caller.run(&api, *run).await?;
    let Resolution { action, result, since } = input::body(body).await?;
    api.controller.resolve(&record, action, result, since).await?;
    reply(&api, &caller, StatusCode::ACCEPTED, *run).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TaskReset {
    task: Name,
    company: Option<Name>,
}

pub(super) async fn reset_task(api: Shared, caller: Caller, body: Payload) -> Reply {
    let TaskReset { task, company } = input::body(body).await?;
    let company = caller.acting_for(company)?;
    no_content_if(api.store()?.reset_task(company.as_str(), task.as_str()).await?, "task")
}

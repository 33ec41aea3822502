//! Starting, listing, showing and controlling runs.

use actix_web::http::{StatusCode, header};
use actix_web::web::{Path, Payload, Query};
use actix_web::{HttpRequest, HttpResponse};
use holdover_actors::hold::Action;
use holdover_actors::tools::ToolOutcome;
use holdover_actors::{Admission, RunRequest};
use holdover_config::Name;
use holdover_storage::{Attempt, RunFilter, RunId, Slot, StatusFilter, StopRequest, UsageReceipt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::auth::Caller;
use super::input::{self, Page};
use super::problem::Problem;
use super::view::{CountsView, RunView};
use super::{Api, Reply, Shared};

const MAX_IDEMPOTENCY_KEY: usize = 255;

async fn reply(api: &Api, caller: &Caller, status: StatusCode, run: RunId) -> Reply {
    Ok(HttpResponse::build(status).json(RunView::from(caller.run(api, run).await?)))
}

pub(super) async fn start(api: Shared, caller: Caller, http: HttpRequest, body: Payload) -> Reply {
    let request: RunRequest = input::body(body).await?;
    let company = caller.acting_for(request.company.clone())?;
    let key = http.headers().get("idempotency-key").map(|key| {
        let key = key.to_str().ok().filter(|key| (1..=MAX_IDEMPOTENCY_KEY).contains(&key.len()));
        key.map(str::to_owned)
            .ok_or(Problem::invalid("Idempotency-Key: give 1 to 255 ASCII characters."))
    });
    api.store()?;
    let (status, run) = match api.controller.admit(company, request, key.transpose()?).await? {
        Admission::New(run) => (StatusCode::CREATED, run),
        Admission::Repeat(run) => (StatusCode::OK, run),
    };
    let view = RunView::from(caller.run(&api, run).await?);
    let location = (header::LOCATION, format!("{}/{run}", http.path()));
    Ok(HttpResponse::build(status).insert_header(location).json(view))
}

pub(super) async fn show(api: Shared, caller: Caller, run: Path<RunId>) -> Reply {
    reply(&api, &caller, StatusCode::OK, *run).await
}

fn filter(
    caller: &Caller,
    [company, agent, task]: [Option<Name>; 3],
    status: Option<&str>,
) -> Result<RunFilter, Problem> {
    let status = status.map(|status| match status {
        "unfinished" => Ok(StatusFilter::Unfinished),
        status => status.parse().map(StatusFilter::Is).map_err(|_| {
            Problem::invalid(
                "status: give queued, starting, running, waiting, held, stopping, succeeded, \
                 failed, stopped or unfinished.",
            )
        }),
    });
    let [company, agent, task] =
        [caller.company(company)?, agent, task].map(|name| name.map(|name| name.to_string()));
    Ok(RunFilter { company, agent, task, status: status.transpose()?, ..RunFilter::default() })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    company: Option<Name>,
    agent: Option<Name>,
    task: Option<Name>,
    status: Option<String>,
    limit: Option<i64>,
    cursor: Option<String>,
}

pub(super) async fn list(api: Shared, caller: Caller, Query(query): Query<ListQuery>) -> Reply {
    let ListQuery { company, agent, task, status, limit, cursor } = query;
    let (page, before) = (Page::new(limit)?, input::cursor(cursor.as_deref())?);
    let filter =
        RunFilter { before, ..filter(&caller, [company, agent, task], status.as_deref())? };
    let mut runs = api.store()?.runs(&filter, page.rows()).await?;
    let next_cursor = page.cut(&mut runs, |run| run.id);

    #[derive(serde::Serialize)]
    struct Listed {
        runs: Vec<RunView>,
        next_cursor: Option<RunId>,
    }
    Ok(HttpResponse::Ok()
        .json(Listed { runs: runs.into_iter().map(Into::into).collect(), next_cursor }))
}

pub(super) async fn stop(api: Shared, caller: Caller, run: Path<RunId>, body: Payload) -> Reply {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Body {
        force: bool,
        reason: Option<String>,
    }
    let Body { force, reason } = input::body(body).await?;
    let request = StopRequest { by: caller.name(), reason: input::reason(reason)?, force };
    let requested =
        api.store()?.request_stop(&RunFilter::one(*run, caller.scope()), &request).await?;
    let status = if requested > 0 { StatusCode::ACCEPTED } else { StatusCode::OK };
    reply(&api, &caller, status, *run).await
}

pub(super) async fn stop_many(api: Shared, caller: Caller, body: Payload) -> Reply {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Body {
        company: Option<Name>,
        agent: Option<Name>,
        task: Option<Name>,
        status: Option<String>,
        all: bool,
        force: bool,
        reason: Option<String>,
    }
    let Body { company, agent, task, status, all, force, reason } = input::body(body).await?;
    let names = [company, agent, task];
    if !all && status.is_none() && names.iter().all(Option::is_none) {
        return Err(Problem::invalid("Give a filter, or \"all\": true to stop every run."));
    }
    let filter = filter(&caller, names, status.as_deref())?;
    let request = StopRequest { by: caller.name(), reason: input::reason(reason)?, force };
    let requested = api.store()?.request_stop(&filter, &request).await?;
    Ok(HttpResponse::Accepted().json(json!({ "requested": requested })))
}

pub(super) async fn steer(api: Shared, caller: Caller, run: Path<RunId>, body: Payload) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        text: String,
    }
    let record = caller.run(&api, *run).await?;
    let Body { text } = input::body(body).await?;
    api.controller.steer(&record, text).await?;
    Ok(HttpResponse::Accepted().json(RunView::from(record)))
}

pub(super) async fn resolve(api: Shared, caller: Caller, run: Path<RunId>, body: Payload) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        action: Action,
        result: Option<Value>,
    }
    let record = caller.run(&api, *run).await?;
    let Body { action, result } = input::body(body).await?;
    api.controller.resolve(&record, action, result).await?;
    reply(&api, &caller, StatusCode::ACCEPTED, *run).await
}

pub(super) async fn calls(api: Shared, caller: Caller, run: Path<RunId>) -> Reply {
    let key = caller.run(&api, *run).await?.key?;
    let view = |attempt: Attempt| -> Result<Value, Problem> {
        let open = |sealed: Vec<u8>| key.open::<ToolOutcome>(Slot::Receipt(attempt.call), &sealed);
        let outcome = attempt.outcome.map(open).transpose()?;
        let (result, is_error) = outcome.map(|outcome| (outcome.result, outcome.is_error)).unzip();
        Ok(json!({
            "call": attempt.call, "attempt": attempt.number, "tool": attempt.tool,
            "state": attempt.state, "started_at": attempt.started_at, "deadline": attempt.deadline,
            "result": result, "is_error": is_error,
        }))
    };
    let attempts = api.store()?.attempts_of_run(*run).await?;
    let attempts: Vec<_> = attempts.into_iter().map(view).collect::<Result<_, _>>()?;
    Ok(HttpResponse::Ok().json(json!({ "attempts": attempts })))
}

pub(super) async fn usage(api: Shared, caller: Caller, run: Path<RunId>) -> Reply {
    caller.run(&api, *run).await?;
    let view = |UsageReceipt { number, at, counts }| {
        let mut receipt = json!(CountsView::from(counts));
        (receipt["number"], receipt["at"]) = (json!(number), json!(at));
        receipt
    };
    let receipts: Vec<_> = api.store()?.usage_receipts(*run).await?.into_iter().map(view).collect();
    Ok(HttpResponse::Ok().json(json!({ "receipts": receipts })))
}

pub(super) async fn reset_task(api: Shared, caller: Caller, body: Payload) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        task: Name,
        company: Option<Name>,
    }
    let Body { task, company } = input::body(body).await?;
    match api.store()?.reset_task(caller.acting_for(company)?.as_str(), task.as_str()).await? {
        true => Ok(HttpResponse::NoContent().finish()),
        false => Err(Problem::not_found("task")),
    }
}

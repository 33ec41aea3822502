//! Questions and approvals.

use actix_web::HttpResponse;
use actix_web::web::{Path, Payload, Query};
use holdover_actors::decision::{Answer, Request};
use holdover_config::Name;
use holdover_config::schema::Time;
use holdover_storage::{DecisionFilter, DecisionId, DecisionRecord, RunId, Slot};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth::Caller;
use super::input::{self, Limit, Page};
use super::problem::Problem;
use super::{Api, Reply, Shared};

#[derive(Serialize, JsonSchema)]
pub(super) struct Decision {
    id: DecisionId,
    run: RunId,
    company: String,
    status: DecisionStatus,
    request: Request,
    answer: Option<Answer>,
    answered_by: Option<String>,
    #[schemars(with = "Time")]
    created_at: Timestamp,
    #[schemars(with = "Option<Time>")]
    answered_at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum DecisionStatus {
    Open,
    Answered,
    Withdrawn,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Decisions {
    decisions: Vec<Decision>,
    next_cursor: Option<DecisionId>,
}

fn view(decision: &DecisionRecord) -> Result<Decision, Problem> {
    let (id, key) = (decision.id, decision.key.clone()?);
    let request: Request = key.open(Slot::Decision(id), &decision.request)?;
    let answer =
        decision.answer.as_ref().map(|sealed| key.open::<Answer>(Slot::Answer(id), sealed));
    let status = match (&answer, decision.wanted) {
        (Some(_), _) => DecisionStatus::Answered,
        (None, true) => DecisionStatus::Open,
        (None, false) => DecisionStatus::Withdrawn,
    };
    Ok(Decision {
        id,
        run: decision.run,
        company: decision.company.clone(),
        status,
        request,
        answer: answer.transpose()?,
        answered_by: decision.answered_by.clone(),
        created_at: decision.created_at,
        answered_at: decision.answered_at,
    })
}

async fn find(api: &Api, caller: &Caller, id: DecisionId) -> Result<DecisionRecord, Problem> {
    api.store()?.decision(id, caller.scope()).await?.ok_or_else(|| Problem::not_found("decision"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    run: Option<RunId>,
    company: Option<Name>,
    limit: Option<Limit>,
    cursor: Option<String>,
}

pub(super) async fn list(api: Shared, caller: Caller, Query(query): Query<ListQuery>) -> Reply {
    let page = Page::new(query.limit)?;
    let filter = DecisionFilter {
        company: caller.company(query.company)?.map(|company| company.to_string()),
        run: query.run,
        after: input::cursor(query.cursor.as_deref())?,
    };
    let mut open = api.store()?.open_decisions(&filter, page.rows()).await?;
    let next_cursor = page.cut(&mut open, |decision| decision.id);
    // One that cannot be read cannot be answered either, and must not hide the others.
    let readable = |decision: &DecisionRecord| {
        let (id, run) = (decision.id, decision.run);
        let shown = view(decision);
        shown
            .inspect_err(|error| tracing::warn!(%id, %run, %error, "a decision is not listed"))
            .ok()
    };
    let decisions = open.iter().filter_map(readable).collect();
    Ok(HttpResponse::Ok().json(Decisions { decisions, next_cursor }))
}

pub(super) async fn show(api: Shared, caller: Caller, id: Path<DecisionId>) -> Reply {
    Ok(HttpResponse::Ok().json(view(&find(&api, &caller, *id).await?)?))
}

pub(super) async fn answer(
    api: Shared,
    caller: Caller,
    id: Path<DecisionId>,
    body: Payload,
) -> Reply {
    let decision = find(&api, &caller, *id).await?;
    api.controller.answer(&decision, input::body(body).await?, &caller.name()).await?;
    show(api, caller, id).await
}

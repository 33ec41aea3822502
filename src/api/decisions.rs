//! Questions and approvals.

use actix_web::HttpResponse;
use actix_web::web::{Path, Payload, Query};
use holdover_actors::decision::{Answer, Request};
use holdover_config::Name;
use holdover_storage::{DecisionFilter, DecisionId, DecisionRecord, RunId, Slot};
use serde::Deserialize;
use serde_json::{Value, json};

use super::auth::Caller;
use super::input::{self, Page};
use super::problem::Problem;
use super::{Api, Reply, Shared};

fn view(decision: &DecisionRecord) -> Result<Value, Problem> {
    let DecisionRecord { id, key, .. } = decision;
    let request: Request = key.open(Slot::Decision(*id), &decision.request)?;
    let answer =
        decision.answer.as_ref().map(|sealed| key.open::<Answer>(Slot::Answer(*id), sealed));
    let status = match (&answer, decision.wanted) {
        (Some(_), _) => "answered",
        (None, true) => "open",
        (None, false) => "withdrawn",
    };
    Ok(json!({
        "id": id, "run": decision.run, "company": decision.company, "status": status,
        "request": request, "answer": answer.transpose()?, "answered_by": decision.answered_by,
        "created_at": decision.created_at, "answered_at": decision.answered_at,
    }))
}

async fn find(api: &Api, caller: &Caller, id: DecisionId) -> Result<DecisionRecord, Problem> {
    api.store()?.decision(id, caller.scope()).await?.ok_or_else(|| Problem::not_found("decision"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    run: Option<RunId>,
    company: Option<Name>,
    limit: Option<i64>,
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
    let decisions: Vec<_> = open.iter().map(view).collect::<Result<_, _>>()?;
    Ok(HttpResponse::Ok().json(json!({ "decisions": decisions, "next_cursor": next_cursor })))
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

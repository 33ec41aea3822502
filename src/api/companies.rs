//! The operator's say over companies: tokens, pauses and budgets.

use actix_web::HttpResponse;
use actix_web::web::{Path, Payload, Query};
use holdover_config::{Budget, Name};
use holdover_storage::{Access, TokenId};
use serde::Deserialize;
use serde_json::json;

use super::auth::Operator;
use super::input::{self, Page};
use super::problem::Problem;
use super::{Reply, Shared};

fn text(name: &Option<Name>) -> Option<&str> {
    name.as_ref().map(Name::as_str)
}

pub(super) fn removed(found: bool, what: &str) -> Reply {
    found.then(|| HttpResponse::NoContent().finish()).ok_or_else(|| Problem::not_found(what))
}

pub(super) async fn create_token(api: Shared, _: Operator, body: Payload) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        company: Name,
        access: Access,
        name: Option<Name>,
    }
    let Body { company, access, name } = input::body(body).await?;
    let (record, token) = api.store()?.create_token(company.as_str(), access, text(&name)).await?;
    let mut view = json!(record);
    view["token"] = token.into();
    Ok(HttpResponse::Created().insert_header(("cache-control", "no-store")).json(view))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TokensQuery {
    company: Option<Name>,
    limit: Option<i64>,
    cursor: Option<String>,
}

pub(super) async fn tokens(api: Shared, _: Operator, query: Query<TokensQuery>) -> Reply {
    let (page, after) = (Page::new(query.limit)?, input::cursor(query.cursor.as_deref())?);
    let mut tokens = api.store()?.tokens(text(&query.company), after, page.rows()).await?;
    let next_cursor = page.cut(&mut tokens, |token| token.id);
    Ok(HttpResponse::Ok().json(json!({ "tokens": tokens, "next_cursor": next_cursor })))
}

pub(super) async fn revoke_token(api: Shared, _: Operator, id: Path<TokenId>) -> Reply {
    removed(api.store()?.revoke_token(*id).await?, "token")
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pause {
    company: Option<Name>,
    agent: Option<Name>,
    reason: Option<String>,
}

pub(super) async fn pause(api: Shared, _: Operator, body: Payload) -> Reply {
    let Pause { company, agent, reason } = input::body(body).await?;
    if company.is_none() && agent.is_none() {
        return Err(Problem::invalid("Give a company, an agent or both."));
    }
    api.store()?.pause(text(&company), text(&agent), input::reason(reason)?.as_deref()).await?;
    Ok(HttpResponse::NoContent().finish())
}

pub(super) async fn lift_pause(api: Shared, _: Operator, pause: Query<Pause>) -> Reply {
    removed(api.store()?.lift_pause(text(&pause.company), text(&pause.agent)).await?, "pause")
}

pub(super) async fn pauses(api: Shared, _: Operator) -> Reply {
    Ok(HttpResponse::Ok().json(json!({ "pauses": api.store()?.pauses().await? })))
}

pub(super) async fn show(api: Shared, _: Operator, company: Path<Name>) -> Reply {
    Ok(HttpResponse::Ok().json(api.store()?.company(company.as_str()).await?))
}

pub(super) async fn set_budget(
    api: Shared,
    by: Operator,
    company: Path<Name>,
    body: Payload,
) -> Reply {
    let budget: Budget = input::body(body).await?;
    budget.validate().map_err(Problem::invalid)?;
    api.store()?.set_budget(company.as_str(), budget).await?;
    show(api, by, company).await
}

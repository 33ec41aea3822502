//! The operator's say over companies: tokens, pauses and budgets.

use actix_web::HttpResponse;
use actix_web::web::{Path, Payload, Query};
use holdover_config::{Budget, Name};
use holdover_storage::{Access, Pause, TokenId, TokenRecord};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth::Operator;
use super::input::{self, Limit, Page, Reason, as_str};
use super::problem::Problem;
use super::{Reply, Shared, no_content_if};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    company: Name,
    access: Access,
    name: Option<Name>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct CreatedToken {
    #[serde(flatten)]
    record: TokenRecord,
    token: String,
}

pub(super) async fn create_token(api: Shared, _: Operator, body: Payload) -> Reply {
    let NewToken { company, access, name } = input::body(body).await?;
    let (record, token) =
        api.store()?.create_token(company.as_str(), access, as_str(&name)).await?;
    let view = CreatedToken { record, token };
    Ok(HttpResponse::Created().insert_header(("cache-control", "no-store")).json(view))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Tokens {
    tokens: Vec<TokenRecord>,
    next_cursor: Option<TokenId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TokensQuery {
    company: Option<Name>,
    limit: Option<Limit>,
    cursor: Option<String>,
}

pub(super) async fn tokens(api: Shared, _: Operator, query: Query<TokensQuery>) -> Reply {
    let (page, after) = (Page::new(query.limit)?, input::cursor(query.cursor.as_deref())?);
    let mut tokens = api.store()?.tokens(as_str(&query.company), after, page.rows()).await?;
    let next_cursor = page.cut(&mut tokens, |token| token.id);
    Ok(HttpResponse::Ok().json(Tokens { tokens, next_cursor }))
}

pub(super) async fn revoke_token(api: Shared, _: Operator, id: Path<TokenId>) -> Reply {
    no_content_if(api.store()?.revoke_token(*id).await?, "token")
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("anyOf" = [input::given("company"), input::given("agent")]))]
pub(super) struct NewPause {
    company: Option<Name>,
    agent: Option<Name>,
    reason: Option<Reason>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PauseQuery {
    company: Option<Name>,
    agent: Option<Name>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Pauses {
    pauses: Vec<Pause>,
}

pub(super) async fn pause(api: Shared, _: Operator, body: Payload) -> Reply {
    let NewPause { company, agent, reason } = input::body(body).await?;
    if company.is_none() && agent.is_none() {
        return Err(Problem::invalid("Give a company, an agent or both."));
    }
    api.store()?.pause(as_str(&company), as_str(&agent), input::reason(reason)?.as_deref()).await?;
    Ok(HttpResponse::NoContent().finish())
}

pub(super) async fn lift_pause(api: Shared, _: Operator, pause: Query<PauseQuery>) -> Reply {
    no_content_if(
        api.store()?.lift_pause(as_str(&pause.company), as_str(&pause.agent)).await?,
        "pause",
    )
}

pub(super) async fn pauses(api: Shared, _: Operator) -> Reply {
    Ok(HttpResponse::Ok().json(Pauses { pauses: api.store()?.pauses().await? }))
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

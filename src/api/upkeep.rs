//! The operator's upkeep: readiness, pruning, keys and imports.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::web::{Payload, Query};
use holdover_actors::import::{Findings, ImportRequest, MAX_FILE_BYTES};
use holdover_actors::retention::PruneOptions;
use holdover_actors::{readiness, retention};
use holdover_config::schema::Span;
use holdover_config::{Name, inline_schema};
use holdover_storage::{KeyRecord, Sweep};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth::{Caller, Operator};
use super::problem::{Code, Problem};
use super::view::RunView;
use super::{Reply, Shared, input};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadinessQuery {
    cursor: Option<String>,
    #[schemars(range(min = 1, max = readiness::MAX_PAGE))]
    limit: Option<u64>,
    /// With `false`, sessions that only a follow-up would need are left out.
    retained: Option<bool>,
}

pub(super) async fn readiness(api: Shared, _: Operator, query: Query<ReadinessQuery>) -> Reply {
    let cursor = input::cursor(query.cursor.as_deref())?;
    let limit = input::limit_within(query.limit, readiness::MAX_PAGE)?;
    api.require_database()?;
    let report = api.controller.readiness(cursor, limit, query.retained.unwrap_or(true)).await?;
    Ok(HttpResponse::Ok().json(report))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Prune {
    #[serde(default)]
    dry_run: bool,
    /// By default, the configured `retention`.
    #[serde(default, with = "holdover_config::duration")]
    #[schemars(with = "Option<Span>")]
    older_than: Option<Duration>,
    #[serde(default)]
    reset_idle: bool,
    #[serde(default)]
    delete_runs: bool,
    cursor: Option<String>,
    #[schemars(range(min = 1, max = retention::PAGE))]
    #[serde(default, deserialize_with = "holdover_config::schema::count")]
    limit: Option<u64>,
}

pub(super) async fn prune(api: Shared, _: Operator, body: Payload) -> Reply {
    let Prune { dry_run, older_than, reset_idle, delete_runs, cursor, limit } =
        input::body(body).await?;
    let sweep = Sweep {
        after: input::cursor(cursor.as_deref())?,
        limit: input::limit_within(limit, retention::PAGE)?,
        min_age: older_than.unwrap_or(api.controller.config().retention),
    };
    api.require_database()?;
    let options = PruneOptions { dry_run, reset_idle, delete_runs };
    Ok(HttpResponse::Ok().json(api.controller.prune(sweep, options).await?))
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Keys {
    keys: Vec<KeyRecord>,
}

pub(super) async fn keys(api: Shared, _: Operator) -> Reply {
    Ok(HttpResponse::Ok().json(Keys { keys: api.store()?.keys().await? }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "KeySwitch")]
pub(super) struct Switch {
    /// The key's id, never the key.
    key: String,
}

pub(super) async fn switch_key(api: Shared, operator: Operator, body: Payload) -> Reply {
    let Switch { key } = input::body(body).await?;
    // Not quoted, in case it is the key itself and not its id.
    if !api.store()?.keyring.ids().contains(&key.as_str()) {
        let detail = "This server has no key with that id. Add the key to every server's \
                      HOLDOVER_KEY, and see its id with `holdover keys`.";
        return Err(Problem::new(Code::KeyLacking, detail));
    }
    let lacking: Vec<_> = api.store()?.switch_key(&key).await?;
    if !lacking.is_empty() {
        let servers = lacking.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let detail = format!("These servers lack key {key}, so nothing was changed: {servers}.");
        return Err(Problem::new(Code::KeyLacking, detail));
    }
    keys(api, operator).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rewrap {
    cursor: Option<String>,
}

pub(super) async fn rewrap(api: Shared, _: Operator, body: Payload) -> Reply {
    let Rewrap { cursor } = input::body(body).await?;
    Ok(HttpResponse::Ok().json(api.store()?.rewrap(input::cursor(cursor.as_deref())?).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ImportQuery {
    agent: Name,
    company: Option<Name>,
    task: Option<Name>,
}

pub(super) struct PaperclipState;
inline_schema!(PaperclipState, {
    "description": "Paperclip's control-plane-state.json, of up to 192 MiB.",
    "type": "object", "required": ["schema"], "properties": { "schema": { "type": "string" } },
    "additionalProperties": true,
});

#[derive(Serialize, JsonSchema)]
pub(super) struct Imported {
    #[schemars(extend("enum" = ["imported", "unchanged"]))]
    outcome: &'static str,
    findings: Option<Findings>,
    run: RunView,
}

/// The body is the file as it is.
pub(super) async fn import(
    api: Shared,
    _: Operator,
    query: Query<ImportQuery>,
    body: Payload,
) -> Reply {
    let ImportQuery { agent, company, task } = query.into_inner();
    let request = ImportRequest { company: Caller::Operator.acting_for(company)?, agent, task };
    let too_large = |_| Problem::new(Code::TooLarge, "The file is over the limit of 192 MiB.");
    let file = body.to_bytes_limited(MAX_FILE_BYTES).await.map_err(too_large)?;
    api.require_database()?;
    let import = api.controller.import(request, file.map_err(Problem::invalid)?).await?;
    let run = RunView::from(Caller::Operator.run(&api, import.run).await?);
    let (mut response, outcome) = match import.findings {
        Some(_) => (HttpResponse::Created(), "imported"),
        None => (HttpResponse::Ok(), "unchanged"),
    };
    Ok(response.json(Imported { outcome, findings: import.findings, run }))
}

//! What a webhook is sent, and the operator's view of what is still owed.

use actix_web::HttpResponse;
use actix_web::web::{Payload, Query};
use holdover_config::Name;
use holdover_config::schema::Time;
use holdover_storage::{Delivery, RunId, RunRecord};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::auth::Operator;
use super::input::{self, Limit, Page, as_str};
use super::view::RunView;
use super::{Reply, Shared};

/// The body of a webhook.
#[derive(Serialize, JsonSchema)]
pub(super) struct Announcement {
    #[schemars(extend("const" = "run.finished"))]
    r#type: &'static str,
    #[schemars(with = "Time")]
    timestamp: Timestamp,
    data: RunView,
}

pub(crate) fn announce(record: RunRecord) -> String {
    let timestamp = record.finished_at.unwrap_or(record.created_at);
    json!(Announcement { r#type: "run.finished", timestamp, data: record.into() }).to_string()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    webhook: Option<Name>,
    limit: Option<Limit>,
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Deliveries {
    deliveries: Vec<Delivery>,
    next_cursor: Option<String>,
}

struct Cursor(RunId, Name);

impl std::str::FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (run, webhook) = text.split_once('.').ok_or(())?;
        Ok(Self(run.parse().map_err(drop)?, webhook.parse().map_err(drop)?))
    }
}

pub(super) async fn list(api: Shared, _: Operator, query: Query<ListQuery>) -> Reply {
    let (page, cursor) = (Page::new(query.limit)?, input::cursor(query.cursor.as_deref())?);
    let after = cursor.as_ref().map(|Cursor(run, webhook)| (*run, webhook.as_str()));
    let mut deliveries =
        api.store()?.deliveries(as_str(&query.webhook), after, page.rows()).await?;
    let next_cursor = page.cut(&mut deliveries, |it| format!("{}.{}", it.run, it.webhook));
    Ok(HttpResponse::Ok().json(Deliveries { deliveries, next_cursor }))
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "DeliveryCount")]
pub(super) struct Changed {
    deliveries: i64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "DeliveryRetry")]
pub(super) struct Retry {
    /// By default, every webhook.
    webhook: Option<Name>,
}

pub(super) async fn retry(api: Shared, _: Operator, body: Payload) -> Reply {
    let Retry { webhook } = input::body(body).await?;
    let deliveries = api.store()?.retry_deliveries(as_str(&webhook)).await?;
    Ok(HttpResponse::Ok().json(Changed { deliveries }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ForgetQuery {
    webhook: Name,
}

pub(super) async fn forget(api: Shared, _: Operator, query: Query<ForgetQuery>) -> Reply {
    let deliveries = api.store()?.drop_deliveries(query.webhook.as_str()).await?;
    Ok(HttpResponse::Ok().json(Changed { deliveries }))
}

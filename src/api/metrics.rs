//! Prometheus metrics, and the console's charts.

use actix_web::{FromRequest, HttpRequest, HttpResponse};
use holdover_actors::metrics::Minute;
use holdover_storage::ServerId;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use subtle::ConstantTimeEq;

use super::auth::{Operator, bearer};
use super::{Reply, Shared};

pub(super) const OPEN_METRICS: &str = "application/openmetrics-text";

pub(super) async fn scrape(api: Shared, request: HttpRequest) -> Reply {
    // A header cannot carry the line end that a variable often has.
    let own = api.controller.config().metrics_token.as_ref().map(|own| own.expose().trim());
    let tokens = bearer(&request).zip(own.filter(|own| !own.is_empty()));
    if !tokens.is_some_and(|(given, own)| given.as_bytes().ct_eq(own.as_bytes()).into()) {
        Operator::extract(&request).await?;
    }
    let content_type = format!("{OPEN_METRICS}; version=1.0.0; charset=utf-8");
    Ok(HttpResponse::Ok().content_type(content_type).body(api.controller.metrics()))
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ServerActivity")]
pub(super) struct Activity {
    /// The last sixty, oldest first, of the servers that are up.
    minutes: Vec<Minute>,
    /// Servers that are left out, because they did not answer.
    unreachable: Vec<ServerId>,
}

pub(super) async fn activity(api: Shared, _: Operator) -> Reply {
    api.require_database()?;
    let (recent, unreachable) = api.controller.recent_everywhere().await?;
    Ok(HttpResponse::Ok().json(Activity { minutes: recent.minutes(Timestamp::now()), unreachable }))
}
